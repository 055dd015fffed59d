"""Telling Tranche how an attempt has ended, once its pods have. It is told of a retry only if there will be one."""

import time

from launchers.kubernetes import actions
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.progress import EndCause
from launchers.kubernetes.successes import Success, Successes
from launchers.kubernetes.workloads import WorkloadEnd
from launchers.protocol import EventKind

COUNTED_WITHIN_S = 2
"""A Job looks at its pods a second after they change."""
_FINAL = (EndCause.FAILED, EndCause.DELETED, EndCause.TIMED_OUT, EndCause.COMPLETED)
_CAUSED_BY_CLUSTER = (EndCause.DISRUPTED, EndCause.LOST, EndCause.REFUSED)
_EVENTS: dict[str, EventKind] = {
    EndCause.REFUSED: EventKind.REFUSED,
    EndCause.DEFERRED: EventKind.DEFERRED,
    EndCause.STALLED: EventKind.REFUSED,
    EndCause.FAILED: EventKind.FAILED,
    EndCause.DELETED: EventKind.CANCELLED,
    EndCause.TIMED_OUT: EventKind.TIMED_OUT,
    EndCause.LOST: EventKind.LOST,
}


def report_if_over(state: AttemptState, successes: Successes) -> None:
    progress = state.progress
    ends = [each.ended_s for each in progress.replicas]
    if None in ends or (not ends and state.leave_by_s is None):
        return
    ended_s = max(filter(None, ends), default=int(time.time()))
    if not state.key:
        for pod in filter(None, map(state.find, progress.replicas)):
            actions.delete(state.view.api, pod, 0)
    progress.emptied_at = progress.emptied_at or time.time()
    state.save()
    if progress.is_done:
        _report_done(state, successes, ended_s)
    elif not _may_yet_be_counted(state):
        _see_whether_ended_by_controller(state)
        _see_whether_replaced(state)
        _report(state, ended_s)


def _report_done(state: AttemptState, successes: Successes, ended_s: int) -> None:
    """It is done, whatever it was told."""
    namespace, unseen = state.progress.namespace, (each for each in state.progress.replicas if each.taken_from)
    successes.owe({each.uid: Success(namespace, each.taken_from, each.place, ended_s) for each in unseen})
    state.gangs.vacate(state.key, state.stay.attempt, runs_again=False, stall="")
    state.stay.leave_by_s = None
    state.journal.finish(state.stay, EventKind.ENDED, at_s=ended_s, exit_code=0)


def _may_yet_be_counted(state: AttemptState) -> bool:
    """A controller may have seen a pod end before the launcher took it away, and says only later what follows."""
    progress, controllers = state.progress, state.gang.controllers if state.gang else ()
    is_unasked = progress.ending in (*_CAUSED_BY_CLUSTER, EndCause.DELETED)
    is_counted = (is_unasked and any(each.counts_pods for each in controllers)) or _may_have_completed(state)
    return is_counted and time.time() < progress.emptied_at + COUNTED_WITHIN_S


def _may_have_completed(state: AttemptState) -> bool:
    """Workers often fail once their leader has left, whose success may be all that their controller asks for."""
    progress = state.progress
    return (
        progress.ending == EndCause.FAILED and progress.is_partly_done and bool(state.gang and state.gang.controllers)
    )


def _see_whether_ended_by_controller(state: AttemptState) -> None:
    """A pod that its controller has deleted seems to have failed by itself, if only its last state is seen."""
    progress = state.progress
    if progress.ending != EndCause.FAILED or not (verdict := state.verdict()):
        return
    if verdict.cause == EndCause.TIMED_OUT or (verdict.cause == EndCause.COMPLETED and progress.is_partly_done):
        progress.ending, progress.message, progress.is_given_up = verdict.cause, verdict.text, True
        state.save()


def _see_whether_replaced(state: AttemptState) -> None:
    """A controller that has ended also says why it has deleted its pods."""
    progress, has_started = state.progress, state.stay.started_s is not None
    is_own_end = progress.ending in (EndCause.FAILED, EndCause.TIMED_OUT)
    if not (state.gang and progress.is_committed) or is_own_end or progress.is_given_up:
        return
    verdict = state.verdict()
    # Tranche knows that a bare pod cannot resume, but would try again with one that has never run.
    has_never_run = progress.could_not_start or (progress.ending in _CAUSED_BY_CLUSTER and not has_started)
    if has_never_run and not state.gang.controllers:
        verdict = WorkloadEnd(EndCause.FAILED, "Nothing replaces a bare pod, so create it again.")
    if verdict:
        # Only a lost attempt is refunded.
        progress.ending = EndCause.LOST if progress.ending == EndCause.LOST and has_started else verdict.cause
        progress.message, progress.is_given_up = f"{progress.message} {verdict.text}".lstrip(), True
        state.save()


def _report(state: AttemptState, ended_s: int) -> None:
    progress, stay = state.progress, state.stay
    is_over = progress.ending in _FINAL or progress.is_given_up or progress.is_partly_done
    if state.gang and state.gang.arrival.resumable is None and not stay.decision.job.resumable and not is_over:
        # It never said whether it can resume, and its controller runs it again when the cluster cuts it short.
        stay.is_requeued = progress.ending == EndCause.LOST
        # Tranche ends it after an eviction, which would suspend it. So its next pods are a new job.
        is_over = progress.ending == EndCause.DISRUPTED and stay.started_s is not None and not state.was_told
    stall = progress.message if progress.ending == EndCause.STALLED else ""
    state.gangs.vacate(state.key, stay.attempt, runs_again=not is_over, stall=stall)
    # Tranche queues a job again if it has not started, or has left by a given time.
    if progress.is_given_up:
        stay.started_s, stay.leave_by_s = stay.started_s or ended_s, None
    elif progress.ending == EndCause.DISRUPTED:
        stay.leave_by_s = stay.leave_by_s or ended_s
    elif progress.ending and progress.ending != EndCause.DELETED:
        stay.leave_by_s = None
    exit_code = 0 if progress.ending == EndCause.COMPLETED else progress.exit_code
    kind = _EVENTS.get(progress.ending, EventKind.ENDED)
    state.journal.finish(stay, kind, at_s=ended_s, exit_code=exit_code, message=progress.message)
