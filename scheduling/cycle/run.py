"""The live cycle: under a cluster's lock, load, let the engine decide, recheck, and commit."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import InterfaceError, OperationalError, transaction

from budgets import clock
from notifications.fault_isolation import describe_error
from scheduling import engine
from scheduling.accounting import reservations
from scheduling.clusters import node_tests
from scheduling.cycle import job_cache, queue_status, recheck, snapshot, watchdog
from scheduling.cycle.job_cache import LARGE_COLUMNS
from scheduling.cycle.set_aside import find_culprit, set_aside
from scheduling.cycle.snapshot import ClusterState
from scheduling.cycle.triggers import trigger_cycle
from scheduling.engine import Notice, NoticeWithdrawal, Reason, Start
from scheduling.jobs import lifecycle
from scheduling.jobs.notices import give_notice, withdraw_notice
from scheduling.launcher_protocol import feed
from scheduling.models import Attempt, Cluster, Decision, EngineState, JobNote

RECENT_CYCLES = 100
MAX_TRIES = 8
_DATABASE_OUTAGE = (InterfaceError, OperationalError)
logger = logging.getLogger(__name__)
_previous_engines: dict[UUID, engine.Engine] = {}


class _Rejected(Exception):
    def __init__(self, causes: dict[int, str]) -> None:
        self.causes = causes


class TooManyFaults(Exception):
    """Every try of a cycle has set another job aside."""


def run_cycle(cluster: Cluster) -> list[Decision]:
    """Run one cycle. If a job makes it fail, set that job aside and run it again.

    A failure that no job causes is recorded on the cluster, and raised.
    """
    try:
        return _cycle_despite_faulty_jobs(cluster)
    except _DATABASE_OUTAGE:
        raise
    except Exception as error:
        watchdog.record_failure(cluster, describe_error(error))
        raise


def _cycle_despite_faulty_jobs(cluster: Cluster) -> list[Decision]:
    for _ in range(MAX_TRIES):
        try:
            return _cycle(cluster)
        except _DATABASE_OUTAGE:
            raise
        except _Rejected as rejected:
            logger.error("The recheck of %s has rejected decisions: %s", cluster, rejected.causes)
            set_aside(cluster, rejected.causes)
        except Exception as error:
            logger.exception("The cycle of %s has failed.", cluster)
            if not _fails_without(cluster, ()):
                continue
            if (culprit := find_culprit(cluster, partial(_fails_without, cluster))) is None:
                raise
            set_aside(cluster, {culprit: describe_error(error)})
    raise TooManyFaults


def _fails_without(cluster: Cluster, job_ids: Collection[int]) -> bool:
    """Whether the cycle fails when these jobs are left out. The try is rolled back."""
    try:
        with transaction.atomic():
            _cycle(cluster, job_ids)
            transaction.set_rollback(True)
    except _DATABASE_OUTAGE:
        raise
    except Exception as error:
        return not isinstance(error, _Rejected)
    return False


@transaction.atomic
def _cycle(cluster: Cluster, without: Collection[int] = ()) -> list[Decision]:
    cluster.lock()
    began = time.perf_counter()
    state = snapshot.load(cluster, previous=_previous_engines.pop(cluster.identity, None), without=without)
    decisions: list[Decision] = []
    if cluster.is_stale or cluster.is_observed:
        state.engine.void_promises(Reason("stale", f"The launcher of {cluster} has fallen silent."))
    else:
        now_s = state.snapshot.now
        proposed = _decide_while_paused(cluster, state) if cluster.pause_reason else state.engine.decide(now_s)
        starts, notices = _rechecked(cluster, state, proposed)
        decisions = [*node_tests.end_tests(state), *_kill_after_notice(state)]
        decisions += [*_start(cluster, state, starts), *_give_notice(cluster, state, notices)]
        withdrawals = [each for each in proposed if isinstance(each, NoticeWithdrawal)]
        decisions += [withdraw_notice(cluster, state.watched[each.job], state.now, each.reason) for each in withdrawals]
        feed.append(cluster, decisions)

    watchdog.record_success(cluster)
    _schedule_next_cycle(cluster, state)
    size = len(state.snapshot.queued) + len(state.snapshot.attempts) + len(state.snapshot.accounts)
    earlier_ms = EngineState.objects.values_list("recent_cycles_ms", flat=True).get(cluster=cluster)
    save_engine_state(
        cluster,
        state,
        cycled_at=state.now,
        recent_cycles_ms=[*earlier_ms[1 - RECENT_CYCLES :], round((time.perf_counter() - began) * 1000, 1)],
        size=size,
        **({} if size > queue_status.LARGE else {"explain_after": None}),
    )
    _previous_engines[cluster.identity] = state.engine
    return decisions


def save_engine_state(cluster: Cluster, state: ClusterState, **also: object) -> None:
    """Store the engine's memory, and `also` in the same row. The caller holds the cluster's lock."""
    for job_id, reason in (voided := state.engine.voided_promises()).items():
        JobNote.objects.create(job_id=job_id, code="promise_voided", text=reason.text)
    reservations.settle(cluster, state.engine, voided, state.newly_ended)
    if state.newly_ended:
        Attempt.objects.filter(pk__in=state.newly_ended).update(is_scored=True)
    EngineState.objects.filter(cluster=cluster).update(memory=state.engine.memory(), **also)


def _decide_while_paused(cluster: Cluster, state: ClusterState) -> list[engine.Decision]:
    """Decide with an empty queue: limits, drains and windows still hold, but nothing is preempted for a job."""
    state.engine.void_promises(Reason("paused", f"An operator has paused {cluster}: “{cluster.pause_reason}”"))
    for job in state.snapshot.queued:
        state.engine.withdraw(job.id)
    return state.engine.decide(state.snapshot.now)


def _rechecked(
    cluster: Cluster, state: ClusterState, proposed: Sequence[engine.Decision]
) -> tuple[list[Start], list[Notice]]:
    """The decisions that may be committed. One that breaks a rule undoes the cycle, as others may depend on it."""
    rejected = recheck.rejections(state.snapshot, [each for each in proposed if isinstance(each, Start | Notice)])
    queued = {job.id: job for job in state.snapshot.queued} if proposed else {}
    if known := rejected and rejected.keys() & {*queued, *(each.job.id for each in state.snapshot.attempts)}:
        raise _Rejected({job_id: rejected[job_id] for job_id in sorted(known)})
    starts = [each for each in proposed if isinstance(each, Start) and each.job not in rejected]
    notices = [each for each in proposed if isinstance(each, Notice) and each.job not in rejected]
    still_queued = recheck.lock_still_queued([queued[each.job] for each in starts]) if starts else set()
    if len(still_queued) < len(starts):
        job_cache.forget(cluster)
        trigger_cycle([cluster.pk])
    return [each for each in starts if each.job in still_queued], notices


def _start(cluster: Cluster, state: ClusterState, starts: Sequence[Start]) -> Iterator[Decision]:
    if not starts:
        return
    queued = {job.id: job for job in state.snapshot.queued}
    job_ids = [start.job for start in starts]
    attempts = [
        Attempt(
            job_id=start.job,
            nodes=list(start.nodes),
            protection_s=start.protected_until - state.snapshot.now,
            notice_s=queued[start.job].notice_s,
            queued_at=clock.moment(queued[start.job].queued_at),
            placed_at=state.now,
        )
        for start in starts
    ]
    lifecycle.place(cluster, attempts)
    trigger_cycle(Cluster.objects.filter(eligible_jobs__in=job_ids).exclude(pk=cluster.pk).values_list("pk", flat=True))
    for start, attempt in zip(starts, attempts, strict=True):
        yield feed.entry(Decision.Kind.START, attempt, state.now, start.reason)


def _give_notice(cluster: Cluster, state: ClusterState, notices: Sequence[Notice]) -> Iterator[Decision]:
    if not notices:
        return
    victims = Attempt.objects.filter(job__in=[notice.job for notice in notices], ended_at=None)
    state.watched.update({each.job_id: each for each in victims.select_related("job__project").defer(*LARGE_COLUMNS)})
    for notice in notices:
        yield give_notice(cluster, state.watched[notice.job], state.now, notice)


def _kill_after_notice(state: ClusterState) -> Iterator[Decision]:
    for attempt in state.watched.values():
        if attempt.leave_by and attempt.leave_by < state.now and not attempt.killed_at:
            yield lifecycle.kill(attempt, state.now, Reason("notice_ran_out", "Its notice has run out."))


def _schedule_next_cycle(cluster: Cluster, state: ClusterState) -> None:
    moments = [state.now + clock.real(watchdog.CYCLE_EVERY_S)]
    if not (cluster.is_stale or cluster.is_observed):
        leaving = [attempt.leave_by for attempt in state.watched.values() if attempt.leave_by and not attempt.killed_at]
        moments += [leave_by + timedelta(seconds=1) for leave_by in leaving]
        limits = (
            node_tests.limit_of(test, state.watched[test.job_id])
            for test in state.tests
            if test.job_id in state.watched
        )
        moments += [limit for limit in limits if limit > state.now]
        if (next_s := state.engine.next_decision_at(state.snapshot.now)) is not None:
            moments.append(clock.moment(next_s))
    cluster.due_at = min(moments)
    cluster.save(update_fields=["due_at"])
