"""The order in which waiting jobs are considered: down the tree by rank, and then through a project's line."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from typing import Any

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.jobs import PendingJob, Shape
from scheduling.engine.policy import DAY
from scheduling.engine.queue import ORDER, Lane, Lanes, Selection
from scheduling.engine.records import AccountId, Job, Seconds

Rank = Callable[[AccountUsage], tuple[float, ...]]

_LONG_AGO = -(2**62)


def by_score(account: AccountUsage) -> tuple[float, ...]:
    return account.score, account.held_gpus + account.pledged_gpus, account.id


def by_free_gpus(account: AccountUsage, more_gpus: int = 0) -> tuple[float, ...]:
    """Free work is shared out in proportion to entitlement. An account without one counts as having one GPU."""
    return (account.free_gpus + more_gpus) / max(account.rate_gpus, 1.0), account.score, account.id


class People:
    """Among equal priorities, the person who holds the fewest GPUs goes next, then whoever started longest ago."""

    def __init__(self) -> None:
        self.gpus: Counter[tuple[AccountId, int]] = Counter()
        self.started_at: dict[tuple[AccountId, int], Seconds] = {}

    def copy(self) -> "People":
        people = People()
        people.gpus, people.started_at = self.gpus.copy(), self.started_at.copy()
        return people

    def count(self, job: Job, gpus: int) -> None:
        self.gpus[job.project, job.owner] += gpus

    def place_of(self, pending: PendingJob, now: Seconds) -> tuple[int, ...]:
        job = pending.job
        person = job.project, job.owner
        started_at = self.started_at.get(person, _LONG_AGO)
        recently = started_at if started_at > now - DAY else _LONG_AGO
        return -job.priority, self.gpus.get(person, 0), recently, pending.order[1], job.id

    def memory(self, now: Seconds) -> list[list[int]]:
        return sorted([*person, moment] for person, moment in self.started_at.items() if moment > now - DAY)

    def recall(self, memory: Iterable[list[int]]) -> None:
        self.started_at = {(project, owner): moment for project, owner, moment in memory}


class Line:
    """One walk through a project's jobs, in order, while some of them start."""

    def __init__(self, families: Mapping[Shape, Lanes], people: People, now: Seconds) -> None:
        self._people = people
        self._now = now
        self._families = families
        self._heads: list[tuple[tuple[int, ...], PendingJob, Lane]] = [
            (people.place_of(lane[0], now), lane[0], lane)
            for lanes in families.values()
            for lane in lanes.by_owner.values()
        ]
        heapify(self._heads)
        self._shorter_than: dict[Shape, Seconds] = {}
        self._offered: PendingJob | None = None

    def pass_over(self, pending: PendingJob, *, but_shorter: bool = False, but_smaller: bool = False) -> None:
        """Offer no more jobs of its family, or only those that can be gone sooner, or have another shape."""
        if but_smaller or (but_shorter and min(self._families[pending.family].spans) < pending.span_s):
            self._shorter_than[pending.shape if but_smaller else pending.family] = pending.span_s * but_shorter
        else:
            self._heads = [head for head in self._heads if head[1].family is not pending.family]
            heapify(self._heads)

    def next(self) -> PendingJob | None:
        heads = self._heads
        while heads:
            place, pending, lane = heads[0]
            if pending is self._offered or (self._shorter_than and self._is_passed_over(pending)):
                self._move_on()
            elif self._offered and (current := self._people.place_of(pending, self._now)) > place:
                heapreplace(heads, (current, pending, lane))
            else:
                self._offered = pending
                return pending
        return None

    def _is_passed_over(self, pending: PendingJob) -> bool:
        limits = self._shorter_than
        return pending.span_s >= min(limits.get(pending.shape, math.inf), limits.get(pending.family, math.inf))

    def _move_on(self) -> None:
        """Put the next job of the first lane in place of its head."""
        _, last, lane = self._heads[0]
        for index in range(bisect_right(lane, last.order, key=ORDER), len(lane)):
            if not (self._shorter_than and self._is_passed_over(lane[index])):
                heapreplace(self._heads, (self._people.place_of(lane[index], self._now), lane[index], lane))
                return
        heappop(self._heads)


def in_rank_order(
    waiting: Selection, rank: Rank, people: People, now: Seconds, *, spent_last: bool
) -> Iterator[tuple[PendingJob, Line]]:
    """Walk down the tree to the best-ranked project and offer its next job, then rank again."""
    groups: tuple[list[AccountUsage], list[AccountUsage]] = [], []
    for project in waiting:
        groups[spent_last and project.spent and project.yields].append(project)
    for projects in filter(None, groups):
        lines = {project: Line(waiting[project], people, now) for project in projects}
        top, heaps = _heaps_above(projects, rank)
        while heaps[top]:
            account = top
            while account not in lines:
                account = heaps[account][0][1]
            if pending := lines[account].next():
                yield pending, lines[account]
            else:
                del lines[account]
            while parent := account.parent:
                if not (account in lines or heaps.get(account)):
                    heappop(heaps[parent])
                elif len(heaps[parent]) > 1:
                    heapreplace(heaps[parent], (rank(account), account))
                account = parent


def _heaps_above(
    projects: list[AccountUsage], rank: Rank
) -> tuple[AccountUsage, dict[AccountUsage, list[tuple[Any, AccountUsage]]]]:
    """The top of the tree, and for each account a heap of those children that have jobs waiting."""
    heaps: dict[AccountUsage, list[tuple[Any, AccountUsage]]] = {}
    seen = set()
    for account in projects:
        while (parent := account.parent) and account not in seen:
            seen.add(account)
            heaps.setdefault(parent, []).append((rank(account), account))
            account = parent
    for heap in heaps.values():
        heapify(heap)
    return projects[0].path[0].parent or projects[0], heaps
