"""The waiting jobs of one class, filed so that jobs of one shape can be passed over together."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.jobs import PendingJob, Shape
from scheduling.engine.records import JobId, Seconds

Lane = list[PendingJob]
"""One person's jobs of one shape in one project, in order."""
Size = tuple[int, int]
"""Replicas, and GPUs for each."""

ORDER = attrgetter("order")


class Lanes:
    """A project's waiting jobs of one shape."""

    __slots__ = ("by_owner", "jobs", "spans")

    def __init__(self) -> None:
        self.by_owner: dict[int, Lane] = {}
        self.jobs = 0
        self.spans: dict[Seconds, int] = {}
        """How many of them have each span."""


Selection = dict[AccountUsage, dict[Shape, Lanes]]
"""A queue, or part of one."""


class Queue:
    def __init__(self) -> None:
        self.projects = Selection()
        self.sizes: dict[Size, dict[tuple[AccountUsage, Shape], Lanes]] = {}
        self._arrivals: dict[JobId, PendingJob] = {}

    def add(self, pending: PendingJob) -> None:
        project, shape = pending.project, pending.shape
        shapes = self.projects.setdefault(project, {})
        if (lanes := shapes.get(shape)) is None:
            lanes = shapes[shape] = Lanes()
            self.sizes.setdefault((shape.replicas, shape.gpus_per_replica), {})[project, shape] = lanes
        lane = lanes.by_owner.setdefault(pending.job.owner, [])
        if lane and pending.order < lane[-1].order:
            insort(lane, pending, key=ORDER)
        else:
            lane.append(pending)
        lanes.jobs += 1
        lanes.spans[pending.span_s] = lanes.spans.get(pending.span_s, 0) + 1
        self._arrivals[pending.id] = pending

    def remove(self, pending: PendingJob) -> None:
        project, shape = pending.project, pending.shape
        lanes = self.projects[project][shape]
        lane = lanes.by_owner[pending.job.owner]
        del lane[0 if lane[0] is pending else bisect_left(lane, pending.order, key=ORDER)]
        lanes.jobs -= 1
        if count := lanes.spans.pop(pending.span_s) - 1:
            lanes.spans[pending.span_s] = count
        self._arrivals.pop(pending.id, None)
        if not lane:
            del lanes.by_owner[pending.job.owner]
        if not lanes.jobs:
            size = shape.replicas, shape.gpus_per_replica
            del self.projects[project][shape], self.sizes[size][project, shape]
            if not self.projects[project]:
                del self.projects[project]
            if not self.sizes[size]:
                del self.sizes[size]

    def queued_after(self, moment: Seconds) -> Iterator[PendingJob]:
        """The moment must never go back, since earlier arrivals are forgotten."""
        self._arrivals = {job: each for job, each in self._arrivals.items() if each.job.queued_at > moment}
        return iter(self._arrivals.values())

    def lanes(self) -> Iterator[Lane]:
        for shapes in self.projects.values():
            for lanes in shapes.values():
                yield from lanes.by_owner.values()
