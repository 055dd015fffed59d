"""Taking one attempt's pods from creation to deletion.

Each step is worked out afresh from the journal and the pods, so a launcher can be killed between any two.
"""

import logging
import math
import time
from copy import deepcopy
from dataclasses import asdict

from launchers.journal import Journal, Stay
from launchers.kubernetes import actions
from launchers.kubernetes.api import KubernetesRefusal
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.eviction import evict
from launchers.kubernetes.gangs import Gangs
from launchers.kubernetes.launching import Launch
from launchers.kubernetes.pod_requests import Unacceptable
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import EndCause, Progress, Replica
from launchers.kubernetes.submitted import PodDefaults
from launchers.kubernetes.successes import Success, Successes
from launchers.protocol import EventKind

RUNNING_WITHIN_S = 600
FIRST_CONTAINER_WITHIN_S = 1800
"""A pod's status does not tell a volume that will never mount from a large image that is still being pulled."""
CHARGED_PREPARATION_S = 600
SURVIVORS_GRACE_S = 30
CLOCKS_DIFFER_S = 5
RETRY_AFTER_S = 2
SHELL = "sh -c 'command -v bash >/dev/null && exec bash; exec sh'"

log = logging.getLogger(__name__)


class PodAttempt:
    def __init__(
        self, stay: Stay, journal: Journal, view: View, gangs: Gangs, successes: Successes, defaults: PodDefaults
    ) -> None:
        self.stay, self._journal, self._view, self._gangs = stay, journal, view, gangs
        self._job, self._api, self._successes, self._defaults = stay.decision.job, view.api, successes, defaults
        self.progress = Progress.from_json(stay.handle)
        self._retry_at, self._trouble = 0.0, ""
        self._saved: object = None

    @property
    def is_settled(self) -> bool:
        """Whether it is running and has no step to take until the cluster changes or time passes."""
        return self.stay.started_s is not None and self._leave_by_s is None

    def tell_to_leave(self, within_s: int) -> None:
        by_s = math.ceil(time.time()) + within_s if within_s else int(time.time())
        if self.stay.leave_by_s is None or by_s < self.stay.leave_by_s:
            self.stay.leave_by_s = by_s
            self._journal.save(self.stay)

    def advance(self) -> None:
        try:
            self._follow()
            if time.monotonic() < self._retry_at:
                return
            if self._leave_by_s is None and not self.progress.is_bound:
                self._launch()
            if self._leave_by_s is not None:
                self._clear_out()
            self._close_if_over()
        except KubernetesRefusal as refusal:
            # One namespace's trouble does not hold up the others.
            if str(refusal) != self._trouble:
                log.warning("Attempt %d is held up, and will be tried again: %s", self.stay.attempt, refusal)
            self._retry_at, self._trouble = time.monotonic() + RETRY_AFTER_S, str(refusal)
        finally:
            self._save()

    def _launch(self) -> None:
        try:
            Launch(self.stay.decision, self.progress, self._view, self._gangs, self._defaults, self._save).advance()
        except Unacceptable as error:
            self._end(EndCause.REFUSED, str(error))

    def _follow(self) -> None:
        """Update the attempt from the state of its pods."""
        now, found, vanished = int(time.time()), [], []
        for replica in self.progress.replicas:
            if replica.ended_s is None:
                if pod := self._find(replica):
                    replica.uid, replica.is_bound = pod.uid, replica.is_bound or pod.node == replica.node
                    found.append((replica, pod))
                elif replica.uid:
                    vanished.append(replica)
        if self.stay.started_s is None and self.progress.is_bound:
            self._see_start([pod for _, pod in found], now)
        # Until then its image is being pulled, and there is nothing to connect to.
        if not self.stay.connect and (running := next((pod for _, pod in found if pod.phase == "Running"), None)):
            self.stay.connect = (
                f"kubectl exec -it -n {running.namespace} {running.name} -c {running.container} -- {SHELL}"
            )
        # A Job deletes its other pods when one fails, so a deletion is the last thing to blame.
        for replica, pod in sorted(found, key=lambda each: each[1].grace_s is not None):
            if pod.has_ended:
                self._see_end(replica, pod, now)
            else:
                self._check(replica, pod, now)
        for replica in vanished:
            self._see_end(replica, None, now)

    def _see_start(self, pods: list[Pod], now: int) -> None:
        """Nothing is charged until a container has run. Then the pulling of its image is too, up to a bound."""
        if times := [_charged_since_s(pod) or now for pod in pods if _has_run(pod)]:
            self.stay.started_s = max(min(*times, now), self.progress.begun_s)

    def _check(self, replica: Replica, pod: Pod, now: int) -> None:
        if replica.is_bound and self._view.fleet.is_dead(replica.node):
            if self.progress.ending != EndCause.LOST:
                self._end(EndCause.LOST, f"Node {replica.node} has stopped answering.", even_if_told=True)
        elif pod.grace_s is not None:
            self._see_removal(replica, pod)
        elif pod.node not in ("", replica.node):
            self._end(EndCause.REFUSED, f"Something else has bound pod {pod.name} to {pod.node}.")
        elif pod.phase == "Pending" and replica.is_bound and self._leave_by_s is None:
            self._check_pending(replica, pod, now)

    def _check_pending(self, replica: Replica, pod: Pod, now: int) -> None:
        replica.stuck_since_s = (replica.stuck_since_s or now) if pod.is_stuck else None
        waited_s = now - self.progress.begun_s
        if replica.stuck_since_s and now > replica.stuck_since_s + RUNNING_WITHIN_S:
            self._end(
                EndCause.STALLED if self._job.key else EndCause.FAILED, f"Pod {pod.name} cannot start: {pod.reason}"
            )
            if not self._job.key:
                # Only what has started can fail, and nobody can mend a submitted job's image.
                self.stay.started_s = self.stay.started_s or replica.stuck_since_s
        elif pod.started_s is None and waited_s > RUNNING_WITHIN_S:
            self._end(EndCause.REFUSED, f"The kubelet of {replica.node} has not taken on pod {pod.name}.")
        elif not _has_run(pod) and waited_s > FIRST_CONTAINER_WITHIN_S:
            waited = f"No container of pod {pod.name} has started in {FIRST_CONTAINER_WITHIN_S // 60} min"
            self._end(EndCause.STALLED, f"{waited}. Its events say why: often a volume cannot be mounted.")

    def _see_end(self, replica: Replica, pod: Pod | None, now: int) -> None:
        if pod is None:
            replica.ended_s = min(self._view.seen_s, now)
            self._see_removal(replica, None)
            return
        has_exited = pod.phase in ("Succeeded", "Failed")
        was_removed = pod.is_disrupted or not has_exited or bool(pod.grace_s)
        replica.ended_s = min(pod.ended_s or now, now) if has_exited else now
        if pod.phase == "Succeeded":
            was_asked = was_removed or pod.former_controller or (pod.grace_s == 0 and self._leave_by_s is not None)
            replica.has_succeeded, replica.has_finished, replica.said_done = True, not was_asked, pod.said_done
            replica.taken_from, replica.place = pod.former_controller.uid if pod.former_controller else "", pod.place
            self.progress.is_partly_done |= replica.has_finished
        elif pod.controller and pod.controller.counts_pods:
            replica.was_failed_by_cluster = pod.is_disrupted or pod.was_rejected
        if was_removed:
            self._see_removal(replica, pod)
        elif pod.was_rejected:
            self._end(EndCause.REFUSED, f"The kubelet of {replica.node} rejected pod {pod.name}: {pod.reason}")
        elif self._leave_by_s is None:
            if pod.phase == "Failed" or replica is self.progress.replicas[0]:
                self.stay.log = actions.log_tail(self._api, pod)
            if pod.has_timed_out:
                self._end(EndCause.TIMED_OUT, f"Pod {pod.name} has reached its deadline.")
            elif pod.phase == "Failed":
                self.progress.exit_code = pod.exit_code
                self._end(EndCause.FAILED, f"Pod {pod.name} failed{f': {pod.reason}' if pod.reason else '.'}")

    def _see_removal(self, replica: Replica, pod: Pod | None) -> None:
        gang = self._gangs.all.get(self._job.key)
        if replica.ended_s and replica.is_bound and not self._view.fleet.is_ready(replica.node):
            message = f"Pod {replica.name} went down with node {replica.node}."
            self._end(EndCause.LOST, message, even_if_told=self.progress.ending == EndCause.DISRUPTED)
        elif pod and pod.is_disrupted:
            self._end(EndCause.DISRUPTED, f"Kubernetes evicted pod {replica.name}.")
        elif gang and gang.deadline_s and time.time() > gang.deadline_s - CLOCKS_DIFFER_S:
            self._end(EndCause.TIMED_OUT, f"The job of pod {replica.name} has reached its deadline.")
        else:
            self._end(EndCause.DELETED, f"Pod {replica.name} was deleted in the cluster.")

    def _end(self, ending: EndCause, message: str, *, even_if_told: bool = False) -> None:
        """Record why it ends. Only the first cause is kept, since later failures of its pods follow from it."""
        if self._leave_by_s is None or even_if_told:
            is_orderly, notice_s = (
                ending in (EndCause.DISRUPTED, EndCause.DELETED, EndCause.TIMED_OUT),
                self.stay.decision.notice_s,
            )
            by_s = math.ceil(time.time()) + (notice_s if is_orderly else min(notice_s, SURVIVORS_GRACE_S))
            self.progress.ending, self.progress.message = ending, message
            self.progress.leave_by_s = min(by_s, self.progress.leave_by_s or by_s)

    def _clear_out(self) -> None:
        progress, by_s = self.progress, self._leave_by_s or 0
        if self._job.key and not progress.is_committed and not any(each.is_bound for each in progress.replicas):
            for replica in progress.replicas:
                replica.ended_s = replica.ended_s or int(time.time())
            return
        self._save()
        self._gangs.expect_others(self._job.key, [each.uid for each in progress.replicas])
        for replica in progress.replicas:
            if replica.was_failed_by_cluster and (failed := self._find(replica)):
                evict(self._api, failed, 0)
            replica.was_failed_by_cluster = False
            if replica.ended_s is not None:
                continue
            if not (pod := self._find(replica)):
                replica.ended_s = int(time.time())
            elif replica.is_bound and self._view.fleet.is_dead(replica.node):
                # No kubelet is there to confirm it.
                evict(self._api, pod, 0)
            elif replica.leave_by_s != by_s:
                # A grace of 0 would remove the pod at once, while its processes still hold the GPUs.
                grace_s = min(math.ceil(by_s - time.time()), self.stay.decision.notice_s)
                evict(self._api, pod, max(grace_s, 1))
                replica.leave_by_s = by_s
                if progress.ending in (EndCause.REFUSED, EndCause.STALLED):
                    actions.record_event(self._api, pod, "CouldNotStart", progress.message)
                if not pod.node and not replica.is_bound:
                    self._view.assume(pod)

    def _close_if_over(self) -> None:
        progress, stay = self.progress, self.stay
        ends = [each.ended_s for each in progress.replicas]
        if None in ends or (not ends and self._leave_by_s is None):
            return
        ended_s, was_told = max(filter(None, ends), default=int(time.time())), stay.leave_by_s is not None
        if not self._job.key:
            for pod in filter(None, map(self._find, progress.replicas)):
                actions.delete(self._api, pod, 0)
        self._save()
        if progress.is_done:
            self._complete(ended_s)
            return
        is_final = progress.ending in _FINAL or not (progress.ending or was_told) or self._starts_over
        stall = progress.message if progress.ending == EndCause.STALLED else ""
        self._gangs.vacate(
            self._job.key, stay.attempt, runs_again=not (is_final or progress.is_partly_done), stall=stall
        )
        if progress.ending == EndCause.DISRUPTED:
            stay.leave_by_s = stay.leave_by_s or ended_s
        elif progress.ending and progress.ending != EndCause.DELETED:
            stay.leave_by_s = None
        kind = _EVENTS.get(progress.ending, EventKind.ENDED)
        exit_code = progress.exit_code if progress.ending or was_told else 0
        self._journal.finish(stay, kind, at_s=ended_s, exit_code=exit_code, message=progress.message)

    def _complete(self, ended_s: int) -> None:
        """It is done, whatever it was told."""
        namespace, unseen = self.progress.namespace, (each for each in self.progress.replicas if each.taken_from)
        self._successes.owe({each.uid: Success(namespace, each.taken_from, each.place, ended_s) for each in unseen})
        self._gangs.vacate(self._job.key, self.stay.attempt, runs_again=False, stall="")
        self.stay.leave_by_s = None
        self._journal.finish(self.stay, EventKind.ENDED, at_s=ended_s, exit_code=0)

    @property
    def _starts_over(self) -> bool:
        """The cluster has cut short a job that never said whether it can resume.

        Tranche ends such a job, which would suspend it. Its controller would run it again, so it does, as a new job.
        """
        gang = self._gangs.all.get(self._job.key)
        is_silent = gang is not None and gang.arrival.resumable is None and not self._job.resumable
        has_run_untold = self.stay.started_s is not None and self.stay.leave_by_s is None
        return is_silent and has_run_untold and self.progress.ending in _CAUSED_BY_CLUSTER

    @property
    def _leave_by_s(self) -> int | None:
        return min(filter(None, (self.stay.leave_by_s, self.progress.leave_by_s)), default=None)

    def _find(self, replica: Replica) -> Pod | None:
        return self._view.find(self.progress.namespace, replica.name, replica.uid)

    def _save(self) -> None:
        state = self.stay.started_s, self.stay.connect, self.progress
        if state != self._saved:
            self.stay.handle, self._saved = asdict(self.progress), deepcopy(state)
            self._journal.save(self.stay)


_FINAL = (EndCause.FAILED, EndCause.DELETED, EndCause.TIMED_OUT)
_CAUSED_BY_CLUSTER = (EndCause.DISRUPTED, EndCause.LOST, EndCause.REFUSED)
_EVENTS: dict[str, EventKind] = {
    EndCause.REFUSED: EventKind.REFUSED,
    EndCause.STALLED: EventKind.REFUSED,
    EndCause.FAILED: EventKind.FAILED,
    EndCause.DELETED: EventKind.CANCELLED,
    EndCause.TIMED_OUT: EventKind.TIMED_OUT,
    EndCause.LOST: EventKind.LOST,
}


def _has_run(pod: Pod) -> bool:
    return not pod.was_rejected and (pod.ran_s is not None or pod.phase in ("Running", "Succeeded") or _has_failed(pod))


def _has_failed(pod: Pod) -> bool:
    """A pod that is deleted before it has run ends as failed too."""
    return pod.phase == "Failed" and pod.grace_s is None and not pod.is_disrupted


def _charged_since_s(pod: Pod) -> int | None:
    return max(filter(None, (pod.started_s, pod.ran_s and pod.ran_s - CHARGED_PREPARATION_S)), default=None)
