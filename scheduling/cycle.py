"""The live cycle: under a cluster's lock, load, let the engine decide, recheck, and commit."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Max

from budgets import clock
from scheduling import engine, feed, job_records, node_tests, snapshot, standings
from scheduling.engine import Notice, Reason, Start
from scheduling.job_records import ONLY_FOR_THE_LAUNCHER
from scheduling.models import Attempt, Cluster, Decision, EngineState, Job, JobNote
from scheduling.nudges import nudge
from scheduling.snapshot import ClusterState

LONGEST_PAUSE_S = 10
RECENT_CYCLES = 100
_spent_engines: dict[UUID, engine.Engine] = {}


class Overtaken(Exception):
    """A job was cancelled, or started on another cluster, while the engine was deciding."""


class UnsoundDecision(Exception):
    """The engine has proposed something that must never happen. Nothing of that cycle is committed."""


def run_cycle(cluster: Cluster) -> list[Decision]:
    try:
        return _cycle(cluster)
    except Overtaken:
        job_records.forget(cluster)
        nudge([cluster.pk])
        return []


@transaction.atomic
def _cycle(cluster: Cluster) -> list[Decision]:
    cluster.lock()
    began = time.perf_counter()
    state = snapshot.load(cluster, spent=_spent_engines.pop(cluster.identity, None))
    now_s = state.snapshot.now
    decisions: list[Decision] = []
    if cluster.is_stale or cluster.is_observed:
        state.engine.void_promises(Reason("stale", f"The launcher of {cluster} has fallen silent."))
    else:
        proposed = _decide_while_paused(cluster, state) if cluster.pause_reason else state.engine.decide(now_s)
        starts = [each for each in proposed if isinstance(each, Start)]
        notices = [each for each in proposed if isinstance(each, Notice)]
        _recheck(state, starts, notices)
        decisions = [*node_tests.end_tests(state), *_kill_overstayers(state)]
        decisions += [*_start(cluster, state, starts), *_give_notice(state, notices)]
        feed.append(cluster, decisions)

    _set_timer(cluster, state)
    size = len(state.snapshot.queued) + len(state.snapshot.attempts) + len(state.snapshot.accounts)
    earlier_ms = EngineState.objects.values_list("recent_cycles_ms", flat=True).get(cluster=cluster)
    remember(
        cluster,
        state,
        cycled_at=state.now,
        recent_cycles_ms=[*earlier_ms[1 - RECENT_CYCLES :], round((time.perf_counter() - began) * 1000, 1)],
        size=size,
        **({} if size > standings.LARGE else {"explain_after": None}),
    )
    _spent_engines[cluster.identity] = state.engine
    return decisions


def remember(cluster: Cluster, state: ClusterState, **also: object) -> None:
    """Store what the engine has learnt, with other fields of its row. The caller holds the cluster's lock."""
    for job_id, reason in state.engine.voided_promises().items():
        JobNote.objects.create(job_id=job_id, code="promise_voided", text=reason.text)
    if state.newly_ended:
        Attempt.objects.filter(pk__in=state.newly_ended).update(is_scored=True)
    EngineState.objects.filter(cluster=cluster).update(memory=state.engine.memory(), **also)


def _decide_while_paused(cluster: Cluster, state: ClusterState) -> list[Start | Notice]:
    """As if nobody waited: limits, drains and windows still hold, but nobody leaves to make room for a job."""
    state.engine.void_promises(Reason("paused", f"An operator has paused {cluster}: “{cluster.pause_reason}”"))
    for job in state.snapshot.queued:
        state.engine.withdraw(job.id)
    return [each for each in state.engine.decide(state.snapshot.now) if each.reason.code != "debug-buffer"]


def _recheck(state: ClusterState, starts: Sequence[Start], notices: Sequence[Notice]) -> None:
    """Hold the engine's proposals against the rules that must never break, and against what has changed meanwhile."""
    attempts = {attempt.job.id: attempt for attempt in state.snapshot.attempts}
    for notice in notices:
        if (victim := attempts.get(notice.job)) is None or victim.leave_by is not None:
            raise UnsoundDecision(f"Notice for job {notice.job}, which is not running or is leaving already.")
        if (notice.leave_by if notice.final else state.snapshot.now) < victim.protected_until:
            raise UnsoundDecision(f"Notice for job {notice.job}, which is protected.")

    free = Counter({node.name: node.gpus - node.foreign_gpus for node in state.snapshot.nodes if not node.draining})
    for attempt in attempts.values():
        for name in attempt.nodes:
            free[name] -= attempt.job.gpus_per_replica
    queued = {job.id: job for job in state.snapshot.queued}
    for start in starts:
        job = queued[start.job]
        for name in start.nodes:
            free[name] -= job.gpus_per_replica
        if len(start.nodes) != job.replicas or any(free[name] < 0 for name in start.nodes):
            raise UnsoundDecision(f"Job {job.id} does not fit on {', '.join(start.nodes)}.")

    if starts:
        _lock_unchanged([queued[start.job] for start in starts])


def _lock_unchanged(jobs: Sequence[engine.Job]) -> None:
    expected = {(job.id, job.job_class, job.queued_at) for job in jobs}
    still_queued = Job.objects.filter(pk__in=[job.id for job in jobs], state=Job.State.QUEUED).order_by("pk")
    found = still_queued.select_for_update(no_key=True).values_list("pk", "job_class", "queued_at")
    if {(pk, job_class, since and clock.epoch_s(since)) for pk, job_class, since in found} != expected:
        raise Overtaken


def _start(cluster: Cluster, state: ClusterState, starts: Sequence[Start]) -> Iterator[Decision]:
    if not starts:
        return
    queued = {job.id: job for job in state.snapshot.queued}
    job_ids = [start.job for start in starts]
    earlier = dict(Attempt.objects.filter(job__in=job_ids).values_list("job").annotate(Max("number")).order_by())
    attempts = Attempt.objects.bulk_create(
        Attempt(
            job_id=start.job,
            cluster=cluster,
            number=earlier.get(start.job, 0) + 1,
            nodes=list(start.nodes),
            protection_s=start.protected_until - state.snapshot.now,
            notice_s=queued[start.job].notice_s,
            queued_at=clock.moment(queued[start.job].queued_at),
            placed_at=state.now,
        )
        for start in starts
    )
    Job.objects.filter(pk__in=job_ids).update(state=Job.State.RUNNING, cluster=cluster, queued_at=None)
    nudge(Cluster.objects.filter(eligible_jobs__in=job_ids).exclude(pk=cluster.pk).values_list("pk", flat=True))
    for start, attempt in zip(starts, attempts, strict=True):
        yield feed.entry(Decision.Kind.START, attempt, state.now, start.reason)


def _give_notice(state: ClusterState, notices: Sequence[Notice]) -> Iterator[Decision]:
    if not notices:
        return
    victims = Attempt.objects.filter(job__in=[notice.job for notice in notices], ended_at=None)
    state.watched.update(
        {each.job_id: each for each in victims.select_related("job__project").defer(*ONLY_FOR_THE_LAUNCHER)}
    )
    for notice in notices:
        attempt = state.watched[notice.job]
        attempt.noticed_at, attempt.leave_by = state.now, clock.moment(notice.leave_by)
        attempt.outcome = Attempt.Outcome.EXPIRED if notice.final else Attempt.Outcome.PREEMPTED
        attempt.notice_s = max(0, notice.leave_by - state.snapshot.now)
        attempt.save(update_fields=["noticed_at", "leave_by", "notice_s", "outcome"])
        yield feed.entry(Decision.Kind.NOTICE, attempt, state.now, notice.reason, notice.for_job)


def _kill_overstayers(state: ClusterState) -> Iterator[Decision]:
    for attempt in state.watched.values():
        if attempt.leave_by and attempt.leave_by < state.now and not attempt.killed_at:
            yield feed.kill(attempt, state.now, Reason("notice_ran_out", "Its notice has run out."))


def _set_timer(cluster: Cluster, state: ClusterState) -> None:
    moments = [state.now + clock.real(LONGEST_PAUSE_S)]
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
