"""Getting the pods of an attempt that is ending off their nodes."""

import math
import time

from launchers.kubernetes import actions
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.eviction import evict
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import Replica

FAILED_WITHIN_S = 300
"""A kubelet that is waiting for a volume looks at the pod's deadline only every two minutes."""
COULD_NOT_START = "CouldNotStart"


def clear_out(state: AttemptState, by_s: int) -> None:
    progress, api = state.progress, state.view.api
    if state.key and not progress.is_committed and not any(each.is_bound for each in progress.replicas):
        for replica in progress.replicas:
            replica.ended_s = replica.ended_s or int(time.time())
        return
    state.save()
    state.gangs.expect_others(state.key, [each.uid for each in progress.replicas if not each.joined_s])
    for replica in progress.replicas:
        # Once its controller has given up, the pod is all that shows why.
        if replica.was_failed_by_cluster and (failed := state.find(replica)) and not state.verdict():
            evict(api, failed, 0)
        replica.was_failed_by_cluster = False
        if replica.ended_s is not None:
            continue
        if not (pod := state.find(replica)):
            replica.ended_s = int(time.time())
        elif state.is_on_dead_node(replica, pod):
            # No kubelet is there to confirm it.
            evict(api, pod, 0)
        elif _is_kept(state, pod) and time.time() < by_s + FAILED_WITHIN_S:
            _fail_in_place(state, replica, pod)
        elif replica.leave_by_s != by_s:
            _delete(state, replica, pod, by_s)


def _is_kept(state: AttemptState, pod: Pod) -> bool:
    """A bare pod that could not be started may be its owner's only copy of its spec."""
    is_owners = bool(state.key) and pod.is_bare and pod.grace_s is None
    return is_owners and state.progress.could_not_start and not state.was_told


def _fail_in_place(state: AttemptState, replica: Replica, pod: Pod) -> None:
    if not (pod.node or replica.is_bound):
        replica.ended_s = int(time.time())
    elif not replica.is_being_failed:
        actions.fail(state.view.api, pod, COULD_NOT_START, state.progress.message)
        actions.record_event(state.view.api, pod, COULD_NOT_START, state.progress.message)
        replica.is_being_failed = True


def _delete(state: AttemptState, replica: Replica, pod: Pod, by_s: int) -> None:
    # A grace of 0 would remove the pod at once, while its processes still hold the GPUs.
    grace_s = min(math.ceil(by_s - time.time()), state.stay.decision.notice_s)
    evict(state.view.api, pod, max(grace_s, 1))
    replica.leave_by_s = by_s
    if state.progress.could_not_start:
        actions.record_event(state.view.api, pod, COULD_NOT_START, state.progress.message)
    if not pod.node and not replica.is_bound:
        state.view.assume(pod)
