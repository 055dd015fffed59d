"""How many of a cluster's GPUs are committed at each moment of the next day, and to what."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate

from budgets import clock
from scheduling.clusters.occupancy import GpuUse, Occupancy
from scheduling.clusters.reservations import ReservationKind

AHEAD = timedelta(days=1)
STEP = timedelta(minutes=15)
_WINDOWS = (ReservationKind.SHARED, ReservationKind.EXCLUSIVE)


@dataclass(frozen=True, slots=True)
class Commitments:
    """Each GPU is counted once, as the first of these that applies."""

    at: datetime
    protected_gpus: int
    maintenance_gpus: int
    promised_gpus: int
    window_gpus: int
    open_gpus: int
    """Idle, or held by work that can be preempted; less those that are out of service now or used by others."""


def day_ahead(occupancy: Occupancy) -> list[Commitments]:
    """From now on, in steps. The occupancy must have been read a day ahead."""
    holders = (each for each in occupancy.holdings if each.use is GpuUse.PROTECTED)
    protected = sorted((each.protected_until_s, each.gpus) for each in holders)
    ends_s, ended = [until_s for until_s, _ in protected], [0, *accumulate(gpus for _, gpus in protected)]
    nodes = [each.node for each in occupancy.nodes]
    gpus = {node.name: node.gpus for node in nodes}
    usable = {node.name: node.gpus - node.foreign_gpus for node in nodes if node.is_available}
    stranded = [
        (holding.protected_until_s, holding.gpus_on[each.node.name])
        for each in occupancy.nodes
        if not each.node.is_available
        for holding in each.holdings
        if holding.use is GpuUse.PROTECTED
    ]
    steps, in_service = [], sum(usable.values())
    for at in (occupancy.now + step * STEP for step in range(AHEAD // STEP)):
        at_s = clock.epoch_s(at)
        current = [each for each in occupancy.reservations if each.starts_at <= at < each.ends_at]
        closed = set[str]().union(*(each.nodes for each in current if each.kind is ReservationKind.MAINTENANCE))
        protected_gpus = ended[-1] - ended[bisect_right(ends_s, at_s)]
        left = in_service - sum(usable.get(name, 0) for name in closed) - protected_gpus
        left = max(0, left + sum(held for until_s, held in stranded if until_s > at_s))
        promised = min(left, sum(each.gpus for each in current if each.job_id))
        windows = min(left - promised, sum(each.gpus for each in current if each.kind in _WINDOWS))
        repairs = sum(gpus[name] for name in closed)
        steps.append(Commitments(at, protected_gpus, repairs, promised, windows, left - promised - windows))
    return steps
