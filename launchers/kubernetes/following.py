"""Reading from an attempt's pods when it has started, and why it is ending."""

import time

from launchers.job_environment import port_of
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.output import keep_output
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import EndCause, Replica

RUNNING_WITHIN_S = 600
FIRST_CONTAINER_WITHIN_S = 1800
"""A pod's status does not tell a volume that will never mount from a large image that is still being pulled."""
CHARGED_PREPARATION_S = 600
ASK_CONTROLLER_EVERY_S = 5
SHELL = "sh -c 'command -v bash >/dev/null && exec bash; exec sh'"


def follow(state: AttemptState) -> None:
    stay, now, found, vanished = state.stay, int(time.time()), [], []
    for replica in state.progress.replicas:
        if replica.ended_s is None:
            if pod := state.find(replica):
                replica.uid, replica.is_bound = pod.uid, replica.is_bound or pod.node == replica.node
                replica.place, replica.has_run = pod.place, replica.has_run or pod.has_run
                found.append((replica, pod))
            elif replica.uid:
                vanished.append(replica)
    starts = [_charged_since_s(pod, now) for _, pod in found if pod.has_run]
    if stay.started_s is None and state.progress.is_bound and starts:
        stay.started_s = max(min(*starts, now), state.progress.begun_s)
    # Until then its image is being pulled, and there is nothing to connect to.
    if not stay.connect and (running := next((pod for _, pod in found if pod.phase == "Running"), None)):
        stay.connect = _way_in(state, running)
    for replica, pod in sorted(found, key=lambda each: _order_of_blame(state, each[0], each[1], now)):
        if pod.has_ended:
            _see_end(state, replica, pod, now)
        else:
            _check(state, replica, pod, now)
    for replica in vanished:
        replica.ended_s = min(state.view.seen_s, now)
        _see_removal(state, replica, None)
    if _may_outlast_its_controller(state) and time.monotonic() >= state.next_ask_s:
        state.next_ask_s = time.monotonic() + ASK_CONTROLLER_EVERY_S
        if verdict := state.verdict():
            state.end(verdict.cause, verdict.text)
            state.progress.is_given_up = True


def _may_outlast_its_controller(state: AttemptState) -> bool:
    """Kubeflow leaves the pods of a job that has ended, and MPI workers and parameter servers never exit."""
    replicas, roles = state.progress.replicas, state.stay.decision.job.roles_by_rank
    if not (state.gang and state.stay.started_s and state.leave_by_s is None) or all(each.ended_s for each in replicas):
        return False
    is_gpu_work_over = all(each.ended_s for each, role in zip(replicas, roles, strict=False) if role.gpus_per_replica)
    return is_gpu_work_over or any(each.is_mpi_job for each in state.gang.controllers)


def _way_in(state: AttemptState, pod: Pod) -> str:
    if state.stay.decision.job.app:
        port = port_of(state.stay.attempt)
        return f"kubectl port-forward -n {pod.namespace} {pod.name} {port}:{port}"
    return f"kubectl exec -it -n {pod.namespace} {pod.name} -c {pod.container} -- {SHELL}"


def _order_of_blame(state: AttemptState, replica: Replica, pod: Pod, now: int) -> tuple[bool, int, bool]:
    """A Job deletes its other pods when one fails, and a role may fail because the one that ends the job has left."""
    ends_with, is_deleted = state.progress.ends_with, pod.grace_s is not None and not pod.is_disrupted
    return (is_deleted, pod.ended_s or now, replica.role != ends_with) if ends_with else (is_deleted, 0, False)


def _charged_since_s(pod: Pod, now: int) -> int:
    """The time until its first container, or until it failed without one, is charged only up to a bound."""
    prepared_s = pod.ran_s or (pod.started_s and pod.phase == "Failed" and (pod.ended_s or now))
    return max(filter(None, (pod.started_s, prepared_s and prepared_s - CHARGED_PREPARATION_S)), default=now)


def _check(state: AttemptState, replica: Replica, pod: Pod, now: int) -> None:
    if state.is_on_dead_node(replica, pod):
        if state.progress.ending != EndCause.LOST:
            state.end(EndCause.LOST, f"Node {replica.node} has stopped answering.", overrules=True)
    elif pod.grace_s is not None:
        _see_removal(state, replica, pod)
    elif pod.node not in ("", replica.node):
        state.end(EndCause.REFUSED, f"Something else has bound pod {pod.name} to {pod.node}.")
    elif pod.phase == "Pending" and replica.is_bound and state.leave_by_s is None:
        _check_pending(state, replica, pod, now)


def _check_pending(state: AttemptState, replica: Replica, pod: Pod, now: int) -> None:
    replica.stuck_since_s = (replica.stuck_since_s or now) if pod.is_stuck else None
    waited_s = now - (replica.joined_s or state.progress.begun_s)
    if replica.stuck_since_s and now > replica.stuck_since_s + RUNNING_WITHIN_S:
        message = f"Pod {pod.name} cannot start: {pod.reason.rstrip('.')}."
        state.end(EndCause.STALLED if state.key else EndCause.FAILED, message)
        if not state.key:
            # Only what has started can fail, and nobody can mend a submitted job's image.
            state.stay.started_s = state.stay.started_s or replica.stuck_since_s
    elif pod.started_s is None and waited_s > RUNNING_WITHIN_S:
        state.end(EndCause.REFUSED, f"The kubelet of {replica.node} has not taken on pod {pod.name}.")
    elif not pod.has_run and waited_s > FIRST_CONTAINER_WITHIN_S:
        waited = f"No container of pod {pod.name} has started in {FIRST_CONTAINER_WITHIN_S // 60} min"
        state.end(EndCause.STALLED, f"{waited}. Its events say why: often a volume cannot be mounted.")


def _see_end(state: AttemptState, replica: Replica, pod: Pod, now: int) -> None:
    has_exited = pod.phase in ("Succeeded", "Failed")
    was_removed = pod.is_disrupted or not has_exited or bool(pod.grace_s)
    is_counted = pod.controller is not None and pod.controller.counts_pods
    replica.ended_s = min(pod.ended_s or now, now) if has_exited else now
    if pod.phase == "Succeeded":
        was_asked = was_removed or pod.former_controller or (pod.grace_s == 0 and state.leave_by_s is not None)
        replica.has_succeeded, replica.has_finished, replica.said_done = True, not was_asked, pod.said_done
        replica.taken_from = pod.former_controller.uid if pod.former_controller else ""
        # A controller that still has the pod counts its success, even if it has only obeyed a drain.
        state.progress.is_partly_done |= replica.has_finished or is_counted
    elif is_counted:
        replica.was_failed_by_cluster = pod.is_disrupted or pod.was_rejected
    if was_removed:
        _see_removal(state, replica, pod)
    elif pod.was_rejected:
        # A kubelet that has restarted admits its pods afresh.
        cause = EndCause.LOST if replica.has_run else EndCause.REFUSED
        state.end(cause, f"The kubelet of {replica.node} rejected pod {pod.name}: {pod.reason.rstrip('.')}.")
    elif state.leave_by_s is None:
        keep_output(state, replica, pod)
        if pod.has_timed_out:
            state.end(EndCause.TIMED_OUT, f"Pod {pod.name} has reached its deadline.")
        elif pod.phase == "Failed":
            state.progress.exit_code = pod.exit_code
            state.end(EndCause.FAILED, f"Pod {pod.name} failed{f': {pod.reason}' if pod.reason else '.'}")
        elif state.progress.ends_with and state.progress.is_done:
            state.end(EndCause.COMPLETED, "")


def _see_removal(state: AttemptState, replica: Replica, pod: Pod | None) -> None:
    fleet = state.view.fleet
    if replica.ended_s and replica.is_bound and not fleet.is_ready(replica.node):
        message = f"Pod {replica.name} went down with node {replica.node}."
        state.end(EndCause.LOST, message, overrules=state.progress.ending == EndCause.DISRUPTED)
    elif pod and pod.is_disrupted:
        state.end(EndCause.DISRUPTED, f"Kubernetes evicted pod {replica.name}.")
    elif not pod and replica.is_bound and fleet.is_draining(replica.node):
        state.end(EndCause.DISRUPTED, f"Pod {replica.name} vanished while node {replica.node} was being drained.")
    else:
        state.end(EndCause.DELETED, f"Pod {replica.name} was deleted in the cluster.")
