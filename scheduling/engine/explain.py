"""Where each waiting job stands: its place, the one thing in its way, and when it should start."""

from collections import Counter
from collections.abc import Collection, Iterator
from heapq import heapify, heappop, heappush

from scheduling.engine.blockers import Blockers
from scheduling.engine.policy import MINUTE
from scheduling.engine.queue import Queue, by_free_gpus, by_score, in_rank_order
from scheduling.engine.records import JobId, Seconds, Standing
from scheduling.engine.shares import Share
from scheduling.engine.state import State
from scheduling.engine.work import Stage, Ticket

_SHORTEST_GUESS_S = 10 * MINUTE


def explain(state: State, jobs: Collection[JobId] | None) -> dict[JobId, Standing]:
    waiting = state.tickets.keys() | state.set_aside.keys()
    wanted = waiting if jobs is None else waiting & set(jobs)
    standings: dict[JobId, Standing] = {}
    blockers, forecast = Blockers(state), Forecast(state)
    place, ahead = 0, None
    for place, ticket in enumerate(waiting_order(state), start=1):
        if len(standings) == len(wanted):
            break
        starts_at = forecast.start_of(ticket)
        if ticket.id in wanted:
            blocker, not_before = blockers.of(ticket, place, ahead)
            if promise := state.promises.get(ticket.id):
                standings[ticket.id] = Standing(place, blocker, promise.promised_at, promised=True)
            elif hold := state.holds.get(ticket.id):
                standings[ticket.id] = Standing(place, blocker, max(hold.ready_at, state.now))
            else:
                known = starts_at is not None and not_before is not None
                standings[ticket.id] = Standing(place, blocker, max(starts_at or 0, not_before or 0) if known else None)
        if ticket.id not in state.holds and ticket.id not in state.promises and blockers.competes(ticket):
            ahead = ticket
    for place, job in enumerate(sorted(state.set_aside), start=len(state.tickets) + 1):
        if job in wanted:
            standings[job] = Standing(place, state.set_aside[job][1])
    return standings


def waiting_order(state: State) -> Iterator[Ticket]:
    """The order in which jobs would start if there were room for each."""
    yield from (hold.ticket for hold in sorted(state.holds.values(), key=lambda h: (h.ready_at, h.ticket.id)))
    yield from (p.ticket for p in sorted(state.promises.values(), key=lambda p: (p.promised_at, p.ticket.id)))
    turns = state.turns.copy()
    gpus: Counter[Share] = Counter()
    gpu_seconds: Counter[Share] = Counter()

    def charged_rank(share: Share) -> tuple[float, ...]:
        score, held_gpus, account = by_score(share)
        return score + gpu_seconds.get(share, 0) * share.score_per_gpu_second, held_gpus + gpus.get(share, 0), account

    def free_rank(share: Share) -> tuple[float, ...]:
        return by_free_gpus(share, gpus.get(share, 0))

    def walk(queue: Queue) -> Iterator[Ticket]:
        rank = free_rank if queue is state.free_queue else charged_rank
        for ticket, _ in in_rank_order(state.tree.top, queue, rank, turns, state.now):
            yield ticket
            turns.count(ticket.job, ticket.gpus)
            turns.started_at[ticket.job.project, ticket.job.owner] = state.now
            for share in ticket.project.path:
                gpus[share] += ticket.gpus
                gpu_seconds[share] += ticket.gpus * ticket.protection_s

    yield from walk(state.debug_queue)
    yield from walk(state.charged_queue)
    gpus.clear()
    yield from walk(state.free_queue)
    yield from sorted(state.backing_off.values(), key=lambda ticket: (ticket.job.queued_at, ticket.id))


class Forecast:
    """Estimated starts, by dealing out GPUs in queue order as they are expected to come free.

    A job is expected to stay for its protection. One that has outlived it is expected to run as long again.
    """

    def __init__(self, state: State) -> None:
        now = state.now
        expected: Counter[Seconds] = Counter()
        for host in state.fleet.healthy:
            gpus = host.node.gpus - host.node.foreign_gpus
            for run in host.runs.values():
                stays = run.stage is Stage.UNPROTECTED and not run.free
                moment = max(run.gone_by(now), 2 * now - run.attempt.started_at if stays else now)
                expected[moment] += run.replicas[host] * run.job.gpus_per_replica
                gpus -= run.replicas[host] * run.job.gpus_per_replica
            expected[now] += max(gpus, 0)
        self._state = state
        self._gpus = sum(expected.values())
        self._coming_free = list(expected.items())
        heapify(self._coming_free)

    def start_of(self, ticket: Ticket) -> Seconds | None:
        """Ask for each job in order."""
        if ticket.gpus > self._gpus or (not ticket.free and not ticket.project.may_be_charged):
            return None
        moment, missing = self._state.now, ticket.gpus
        while missing > 0:
            moment, gpus = heappop(self._coming_free)
            missing -= gpus
        if missing:
            heappush(self._coming_free, (moment, -missing))
        heappush(self._coming_free, (moment + max(ticket.span_s, _SHORTEST_GUESS_S), ticket.gpus))
        return moment

    def left_over(self) -> list[tuple[Seconds, int]]:
        """When how many GPUs come free after that."""
        return sorted(self._coming_free)
