"""A drawing of the jobs that depend on each other, from the top down. An array is one box."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter

from django.db.models import BigIntegerField, Q
from django.db.models.functions import Coalesce

from portal.pages.common.navigation import address
from portal.pages.common.tones import tone_of
from scheduling.jobs import array_totals
from scheduling.models import Dependency, Job

MOST_BOXES = 24
ABREAST = 2
BOX_HEIGHT, ROW_HEIGHT = 44, 72
_SHOWN_CHARACTERS = 14
_Edge = tuple[int, int, str]
"""The number of a job or an array, that of one which comes after it, and the kind of dependency."""


@dataclass(frozen=True)
class PipelineBox:
    """Across, it is measured in per cent of the drawing, so that its words keep their size on a phone."""

    url: str
    title: str
    state: str
    tone: str
    is_current: bool
    x: float
    y: int
    width: float
    height: int = BOX_HEIGHT

    @property
    def middle(self) -> float:
        return self.x + self.width / 2

    @property
    def bottom(self) -> int:
        return self.y + self.height


@dataclass(frozen=True)
class Pipeline:
    boxes: list[PipelineBox]
    lines: list[tuple[PipelineBox, PipelineBox, str]]
    """From above to below, with the kind of dependency."""
    is_partial: bool

    @property
    def height(self) -> int:
        return max(box.bottom for box in self.boxes)

    @property
    def has_other_kinds(self) -> bool:
        return any(kind != Dependency.Kind.SUCCESS for *_, kind in self.lines)


def pipeline_around(job: Job) -> Pipeline | None:
    current = job.array or job.pk
    edges, is_partial = _edges_around(current)
    if not edges:
        return None
    rows = _rows(edges)
    numbers = [number for row in rows for number in row]
    jobs, totals = Job.objects.only("name", "state").in_bulk(numbers), array_totals.totals_of(numbers)
    boxes = {}
    for down, row in enumerate(rows):
        for across, number in enumerate(row):
            url, name, state, tone = _look(jobs[number], totals.get(number))
            title = f"{number} {name[:_SHOWN_CHARACTERS]}{'…' * (len(name) > _SHOWN_CHARACTERS)}"
            x, width = 100 / ABREAST * (across + (ABREAST - len(row)) / 2) + 1, 100 / ABREAST - 2
            boxes[number] = PipelineBox(url, title, state, tone, number == current, x, down * ROW_HEIGHT + 1, width)
    return Pipeline(list(boxes.values()), [(boxes[a], boxes[b], kind) for a, b, kind in sorted(edges)], is_partial)


def _look(job: Job, totals: array_totals.ArrayTotals | None) -> tuple[str, str, str, str]:
    if not totals:
        return address("job", job.pk), job.name, job.state, tone_of(job.state)
    telling = next(state for state in ("failed", "running", *totals.states) if state in totals.states)
    state = f"{totals.by_state[Job.State.COMPLETED]:,} of {totals.jobs:,} completed"
    return address("jobs", array=job.pk), totals.name, state, tone_of(telling)


def _edges_around(number: int) -> tuple[set[_Edge], bool]:
    """Those among the nearest jobs, and whether there are more."""
    reached, newest, edges = {number}, {number}, set[_Edge]()
    while newest:
        members = Job.objects.filter(Q(pk__in=newest) | Q(array__in=newest)).values("pk")
        near = Dependency.objects.filter(Q(on__in=members) | Q(job__in=members))
        edges.update(near.values_list(_box_of("on"), _box_of("job"), "kind").distinct()[: MOST_BOXES**2])
        beyond = sorted({each for edge in edges for each in edge[:2]} - reached)
        newest = set(beyond[: MOST_BOXES - len(reached)])
        reached |= newest
    return {edge for edge in edges if reached.issuperset(edge[:2])}, bool(beyond)


def _box_of(job: str) -> Coalesce:
    return Coalesce(f"{job}__array", job, output_field=BigIntegerField())


def _rows(edges: set[_Edge]) -> list[list[int]]:
    """Each job lies below all that it comes after."""
    before = defaultdict(set)
    for earlier, later, _ in edges:
        before[later].add(earlier)
    order, rows = TopologicalSorter(before), []
    order.prepare()
    while level := sorted(order.get_ready()):
        rows += [level[first : first + ABREAST] for first in range(0, len(level), ABREAST)]
        order.done(*level)
    return rows
