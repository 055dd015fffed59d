"""The next day of a cluster or a node, drawn along one axis of time. Positions are percentages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter

from django.utils import timezone

from budgets.units import counted
from portal.pages.common.charts import Tick
from portal.pages.common.navigation import address
from portal.pages.common.tones import tone_of
from scheduling.clusters.commitments import AHEAD, Commitments, day_ahead
from scheduling.clusters.occupancy import NodeUse, Occupancy
from scheduling.clusters.reservations import ReservationKind, ReservedGpus

MOST_LANES = 24
DAYS_BY_NAME = 5
HOURS_BETWEEN_TICKS = 3
_LAYERS = (
    ("Protected", "protected", "protected_gpus"),
    ("Promised", "reserved", "promised_gpus"),
    ("In windows", "info", "window_gpus"),
    ("Maintenance", "warn", "maintenance_gpus"),
    ("Open to fair-share", "idle", "open_gpus"),
)
_LOOKS = {
    ReservationKind.HOLD: ("Held", "reserved"),
    ReservationKind.PROMISE: ("Promised", "reserved"),
    ReservationKind.SHARED: ("Shared window", "info"),
    ReservationKind.EXCLUSIVE: ("Exclusive window", "info"),
    ReservationKind.MAINTENANCE: ("Maintenance", "warn"),
}


@dataclass(frozen=True)
class Layer:
    label: str
    tone: str
    points: str


@dataclass(frozen=True)
class Lane:
    name: str
    url: str
    what: str
    tone: str
    x: str
    width: str
    starts_at: datetime | None
    """None if it has begun."""
    ends_at: datetime
    end_pattern: str


@dataclass(frozen=True)
class Timeline:
    ticks: list[Tick]
    lanes: list[Lane]
    more_lanes: int = 0
    gpus: int = 0
    layers: Sequence[Layer] = ()
    readings: Sequence[tuple[str, str, str]] = ()
    """Each step's left edge, its width, and its figures in words."""

    @property
    def half(self) -> str:
        return f"{self.gpus / 2:,g}"


def of_cluster(occupancy: Occupancy) -> Timeline:
    now, name, steps = occupancy.now, occupancy.cluster.name, day_ahead(occupancy)
    lasting = (each for each in occupancy.reservations if each.kind is not ReservationKind.HOLD)
    lanes = [_reserved(occupancy, each, each.gpus) for each in lasting]
    lanes += [
        _lane(now, each.node.name, address("node", name, each.node.pk), "Draining", "warn", now, empty_by)
        for each in occupancy.nodes
        if not each.node.is_available and (empty_by := each.empty_by)
    ]
    gpus = max(1, occupancy.cluster.gpus, *(sum(getattr(step, layer[2]) for layer in _LAYERS) for step in steps))
    width = 100 / len(steps)
    readings = [(f"{index * width:.3f}%", f"{width:.3f}%", _words(step)) for index, step in enumerate(steps)]
    more = max(0, len(lanes) - MOST_LANES)
    return Timeline(list(_ticks(now)), lanes[:MOST_LANES], more, gpus, list(_layers(steps, gpus)), readings)


def of_node(occupancy: Occupancy, node: NodeUse) -> Timeline:
    now = occupancy.now
    lanes = [
        _lane(now, f"Job {each.job_id}", address("job", each.job_id), "Protected", tone_of(each.use), now, until)
        for each in node.holdings
        if (until := each.protected_until)
    ]
    lanes += [_reserved(occupancy, each, each.nodes[node.node.name]) for each in node.reservations]
    return Timeline(list(_ticks(now)), lanes)


def _reserved(occupancy: Occupancy, each: ReservedGpus, gpus: int) -> Lane:
    (what, tone), cluster = _LOOKS[each.kind], occupancy.cluster.name
    if each.window is None:
        name, url = f"Job {each.job_id}", address("job", each.job_id)
    elif each.kind is ReservationKind.MAINTENANCE:
        name, url = each.name, address("planned-maintenance", cluster, each.window.pk)
    else:
        name, url = each.name, address("calendar", cluster)
    return _lane(occupancy.now, name, url, f"{what}, {counted(gpus, 'GPU')}", tone, each.starts_at, each.ends_at)


def _lane(now: datetime, name: str, url: str, what: str, tone: str, starts_at: datetime, ends_at: datetime) -> Lane:
    left, right = (min(100, max(0, 100 * (moment - now) / AHEAD)) for moment in (starts_at, ends_at))
    left = min(left, 99.6)
    x, width, start = f"{left:.2f}%", f"{max(0.4, right - left):.2f}%", max(starts_at, now)
    days = (timezone.localdate(ends_at) - timezone.localdate(start)).days
    pattern = "H:i" if not days else "D H:i" if days < DAYS_BY_NAME else "j M H:i"
    return Lane(name, url, what, tone, x, width, starts_at if starts_at > now else None, ends_at, pattern)


def _ticks(now: datetime) -> Iterator[Tick]:
    first = timezone.localtime(now).replace(minute=0, second=0).astimezone(now.tzinfo)
    for moment in (first + timedelta(hours=hours) for hours in range(1, 25)):
        local, position = timezone.localtime(moment), 100 * (moment - now) / AHEAD
        if local.hour % HOURS_BETWEEN_TICKS == 0 and 2 < position < 98:
            yield Tick(round(position, 2), f"{local:%H:%M}" if local.hour else f"{local:%a}")


def _layers(steps: Sequence[Commitments], gpus: int) -> Iterator[Layer]:
    below = [0] * len(steps)
    for label, tone, field in _LAYERS:
        above = [base + more for base, more in zip(below, map(attrgetter(field), steps), strict=True)]
        if above != below:
            outline = [*_stairs(above, gpus), *reversed(list(_stairs(below, gpus)))]
            yield Layer(label, tone, " ".join(outline))
        below = above


def _stairs(levels: Sequence[int], gpus: int) -> Iterator[str]:
    for index, level in enumerate(levels):
        height = f"{100 - 100 * level / gpus:.2f}"
        if index == 0 or level != levels[index - 1]:
            yield f"{100 * index / len(levels):.2f},{height}"
        if index == len(levels) - 1 or level != levels[index + 1]:
            yield f"{100 * (index + 1) / len(levels):.2f},{height}"


def _words(step: Commitments) -> str:
    parts = (f"{label}: {counted(gpus, 'GPU')}" for label, _, field in _LAYERS if (gpus := getattr(step, field)))
    return "\n".join([f"{timezone.localtime(step.at):%a %H:%M}", *parts])
