"""Waiting jobs, and the order in which they are considered."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from operator import attrgetter
from typing import Any

from scheduling.engine.policy import DAY
from scheduling.engine.records import AccountId, Job, Seconds
from scheduling.engine.shares import Share
from scheduling.engine.work import Shape, Ticket

Lanes = dict[tuple[int, Shape], list[Ticket]]
"""A project's jobs by owner and shape, each list in order."""
Rank = Callable[[Share], tuple[float, ...]]

Head = tuple[tuple[int, ...], Ticket, list[Ticket]]
"""The next job of a lane, with its place."""

_LONG_AGO = -(2**62)
_ORDER = attrgetter("order")


class Queue:
    """The waiting jobs of one class."""

    def __init__(self, *, charged: bool) -> None:
        self.charged = charged
        self.projects: dict[Share, Lanes] = {}
        self._spans: dict[tuple[Share, Shape], dict[Seconds, int]] = {}
        self._heads: dict[Share, tuple[object, float, list[Head], int]] = {}

    def line(self, project: Share, turns: "Turns", now: Seconds) -> "Line":
        """An event changes one project's order, so that of the others is kept for the next walk."""
        stamp, until, heads, shapes = self._heads.get(project, (None, 0, [], 0))
        if stamp is not turns.stamp(project.id) or now >= until:
            lanes = self.projects[project]
            heads, shapes = (
                [(turns.place_of(lane[0], now), lane[0], lane) for lane in lanes.values()],
                len({shape for _, shape in lanes}),
            )
            heapify(heads)
            until = min((place[2] + DAY for place, _, _ in heads if place[2] != _LONG_AGO), default=math.inf)
            self._heads[project] = turns.stamp(project.id), until, heads, shapes
        return Line(heads.copy(), shapes, turns, now)

    def moved_to(self, shares: Mapping[AccountId, Share]) -> "Queue":
        """The same jobs, under the accounts of another tree."""
        moved = Queue(charged=self.charged)
        moved.projects = {shares[project.id]: lanes for project, lanes in self.projects.items()}
        moved._spans = {(shares[project.id], shape): spans for (project, shape), spans in self._spans.items() if spans}
        for project, lanes in moved.projects.items():
            for lane in lanes.values():
                for ticket in lane:
                    ticket.project = project
        return moved

    def lanes(self) -> Iterator[list[Ticket]]:
        return (lane for lanes in self.projects.values() for lane in lanes.values())

    def has_shorter_than(self, ticket: Ticket) -> bool:
        """Whether a job of the same project and shape waits with less protection."""
        return min(self._spans[ticket.project, ticket.shape]) < ticket.span_s

    def _count_span(self, ticket: Ticket, change: int) -> None:
        self._heads.pop(ticket.project, None)
        spans = self._spans.setdefault((ticket.project, ticket.shape), {})
        if count := spans.pop(ticket.span_s, 0) + change:
            spans[ticket.span_s] = count

    def add(self, ticket: Ticket) -> None:
        self._count_span(ticket, 1)
        lane = self.projects.setdefault(ticket.project, {}).setdefault((ticket.job.owner, ticket.shape), [])
        if lane and ticket.order < lane[-1].order:
            insort(lane, ticket, key=_ORDER)
        else:
            lane.append(ticket)

    def remove(self, ticket: Ticket) -> None:
        self._count_span(ticket, -1)
        lanes, key = self.projects[ticket.project], (ticket.job.owner, ticket.shape)
        lane = lanes[key]
        del lane[0 if lane[0] is ticket else bisect_left(lane, ticket.order, key=_ORDER)]
        if not lane:
            del lanes[key]
            if not lanes:
                del self.projects[ticket.project]


class Turns:
    """Among equal priorities, the person who holds the fewest GPUs goes next, then whoever started longest ago."""

    def __init__(self) -> None:
        self.gpus: Counter[tuple[AccountId, int]] = Counter()
        self.started_at: dict[tuple[AccountId, int], Seconds] = {}
        self._stamps: dict[AccountId, object] = {}

    def stamp(self, project: AccountId) -> object:
        """The same object, for as long as nobody in the project starts or ends a job."""
        return self._stamps.get(project) or self._stamps.setdefault(project, object())

    def copy(self) -> "Turns":
        turns = Turns()
        turns.gpus, turns.started_at = self.gpus.copy(), self.started_at.copy()
        return turns

    def count(self, job: Job, gpus: int) -> None:
        self.gpus[job.project, job.owner] += gpus
        self._stamps.pop(job.project, None)

    def place_of(self, ticket: Ticket, now: Seconds) -> tuple[int, ...]:
        job = ticket.job
        person = job.project, job.owner
        started_at = self.started_at.get(person, _LONG_AGO)
        recently = started_at if started_at > now - DAY else _LONG_AGO
        return -job.priority, self.gpus.get(person, 0), recently, ticket.order[1], job.id

    def memory(self, now: Seconds) -> list[list[int]]:
        return sorted([*person, moment] for person, moment in self.started_at.items() if moment > now - DAY)

    def recall(self, memory: Iterable[list[int]]) -> None:
        self.started_at = {(project, owner): moment for project, owner, moment in memory}


class Line:
    """One walk through a project's jobs, in order, while some of them start."""

    def __init__(self, heads: list[Head], shapes: int, turns: Turns, now: Seconds) -> None:
        self._turns = turns
        self._now = now
        self._heads = heads
        self._shapes = shapes
        self.passed_over: set[Shape] = set()
        """Shapes of which no more jobs are wanted."""
        self.too_long: dict[Shape, Seconds] = {}
        """Shapes of which only jobs with a shorter span than this are wanted."""
        self._served = False

    def next(self) -> Ticket | None:
        heads = self._heads
        if len(self.passed_over) >= self._shapes:
            return None
        if self._served:
            self._move_on()
        while heads:
            place, ticket, lane = heads[0]
            if ticket.shape in self.passed_over:
                heappop(heads)
            elif ticket.span_s >= self.too_long.get(ticket.shape, math.inf):
                self._move_on()
            elif (current := self._turns.place_of(ticket, self._now)) > place:
                heapreplace(heads, (current, ticket, lane))
            else:
                self._served = True
                return ticket
        return None

    def _move_on(self) -> None:
        """Put the next job of the first lane in place of its head."""
        _, last, lane = self._heads[0]
        if last.shape not in self.passed_over:
            too_long_s = self.too_long.get(last.shape, math.inf)
            for index in range(_index_after(last, lane), len(lane)):
                if lane[index].span_s < too_long_s:
                    heapreplace(self._heads, (self._turns.place_of(lane[index], self._now), lane[index], lane))
                    return
        heappop(self._heads)


def _index_after(ticket: Ticket, lane: list[Ticket]) -> int:
    if not lane or lane[0].order > ticket.order:
        return 0
    index = bisect_left(lane, ticket.order, key=_ORDER)
    return index + 1 if index < len(lane) and lane[index] is ticket else index


def by_score(share: Share) -> tuple[float, ...]:
    return share.score, share.held_gpus + share.pledged_gpus, share.id


def by_free_gpus(share: Share, more_gpus: int = 0) -> tuple[float, ...]:
    """Free work is shared out in proportion to entitlement. An account without one counts as having one GPU."""
    return (share.free_gpus + more_gpus) / max(share.rate_gpus, 1.0), share.score, share.id


def in_rank_order(top: Share, queue: Queue, rank: Rank, turns: Turns, now: Seconds) -> Iterator[tuple[Ticket, Line]]:
    """Walk down the tree to the best-ranked project and offer its next job, then rank again."""
    tiers: tuple[list[Share], list[Share]] = [], []
    for project in queue.projects:
        tiers[project.spent and queue.charged and project.yields].append(project)
    for tier in filter(None, tiers):
        lines = {project: queue.line(project, turns, now) for project in tier}
        heaps = _heaps_above(tier, rank)
        while heaps[top]:
            share = top
            while share not in lines:
                share = heaps[share][0][1]
            ticket = lines[share].next()
            if ticket:
                yield ticket, lines[share]
            else:
                del lines[share]
            while parent := share.parent:
                if ticket or share in lines or heaps.get(share):
                    if len(heaps[parent]) > 1:
                        heapreplace(heaps[parent], (rank(share), share))
                else:
                    heappop(heaps[parent])
                share = parent


def _heaps_above(projects: Iterable[Share], rank: Rank) -> dict[Share, list[tuple[Any, Share]]]:
    heaps: dict[Share, list[tuple[Any, Share]]] = {}
    seen = set()
    for share in projects:
        while (parent := share.parent) and share not in seen:
            seen.add(share)
            heaps.setdefault(parent, []).append((rank(share), share))
            share = parent
    for heap in heaps.values():
        heapify(heap)
    return heaps
