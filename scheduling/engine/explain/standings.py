"""Where each waiting job stands: its place, the one thing in its way, and its start if GPUs are set aside for it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from scheduling.engine.explain.blockers import Blockers
from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.fairshare.order import by_free_gpus, by_score, in_rank_order
from scheduling.engine.jobs import PendingJob
from scheduling.engine.queue import Queue, Selection
from scheduling.engine.records import JobId, Standing
from scheduling.engine.state import State


def explain(state: State, jobs: Collection[JobId] | None) -> dict[JobId, Standing]:
    waiting = state.pending.jobs.keys() | state.pending.set_aside.keys()
    wanted = waiting if jobs is None else waiting & set(jobs)
    standings: dict[JobId, Standing] = {}
    blockers, holds, promises, ahead = Blockers(state), state.reservations.holds, state.reservations.promises, None
    for place, pending in enumerate(waiting_order(state), start=1):
        if len(standings) == len(wanted):
            break
        hold, promise = holds.get(pending.id), promises.get(pending.id)
        if pending.id in wanted:
            starts_at = promise.promised_at if promise else max(hold.ready_at, state.now) if hold else None
            standings[pending.id] = Standing(place, blockers.of(pending, place, ahead), starts_at, bool(promise))
        if not (hold or promise) and blockers.competes(pending):
            ahead = pending
    for place, job in enumerate(sorted(state.pending.set_aside), start=len(state.pending.jobs) + 1):
        if job in wanted:
            standings[job] = Standing(place, state.pending.set_aside[job][1])
    return standings


def waiting_order(state: State, also: Iterable[PendingJob] = ()) -> Iterator[PendingJob]:
    """The order in which jobs would start if there were room for each. Those in `also` have shapes of their own."""
    holds, promises = state.reservations.holds.values(), state.reservations.promises.values()
    yield from (each.pending for each in sorted(holds, key=lambda each: (each.ready_at, each.pending.id)))
    yield from (each.pending for each in sorted(promises, key=lambda each: (each.promised_at, each.pending.id)))
    people, charged, free = state.people.copy(), Queue(), Queue()
    for pending in also:
        (free if pending.free else charged).add(pending)
    gpus: Counter[AccountUsage] = Counter()
    gpu_seconds: Counter[AccountUsage] = Counter()

    def charged_rank(account: AccountUsage) -> tuple[float, ...]:
        score, held_gpus, _ = by_score(account)
        score += gpu_seconds.get(account, 0) * account.score_per_gpu_second
        return score, held_gpus + gpus.get(account, 0), account.id

    def free_rank(account: AccountUsage) -> tuple[float, ...]:
        return by_free_gpus(account, gpus.get(account, 0))

    def walk(*queues: Queue, is_free: bool = False) -> Iterator[PendingJob]:
        waiting = Selection()
        for queue in queues:
            for project, shapes in queue.projects.items():
                waiting.setdefault(project, {}).update(shapes)
        rank = free_rank if is_free else charged_rank
        for pending, _ in in_rank_order(waiting, rank, people, state.now, spent_last=not is_free):
            yield pending
            people.count(pending.job, pending.gpus)
            people.started_at[pending.job.project, pending.job.owner] = state.now
            for account in pending.project.path:
                gpus[account] += pending.gpus
                gpu_seconds[account] += pending.gpus * pending.protection_s

    yield from walk(state.pending.debug_queue)
    yield from walk(state.pending.charged_queue, charged)
    gpus.clear()
    yield from walk(state.pending.free_queue, free, is_free=True)
    yield from sorted(state.pending.backing_off.values(), key=lambda pending: (pending.job.queued_at, pending.id))
