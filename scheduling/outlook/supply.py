"""The GPUs that a cluster has for the rest of a period, and the entitlement that they will not cover."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from itertools import pairwise

from budgets import clock
from budgets.entitlement import Span
from scheduling.models import Cluster, Node, Window
from scheduling.occurrences import occurrences
from scheduling.outlook.forecast import Stretch


def available_gpus(cluster: Cluster, windows: Iterable[Window], start: datetime, end: datetime) -> list[Stretch]:
    """Its GPUs less planned maintenance, without gaps. A node counts once, however many windows name it at a time."""
    repairs = [
        (window.nodes, clock.epoch_s(max(opens, start)), clock.epoch_s(min(closes, end)))
        for window in windows
        if window.kind == Window.Kind.MAINTENANCE
        for opens, closes in occurrences(window, start, end)
    ]
    gpus = dict(cluster.nodes.exclude(health=Node.Health.MISSING).values_list("name", "gpus")) if repairs else {}
    edges = {clock.epoch_s(start), clock.epoch_s(end), *(edge_s for _, *span in repairs for edge_s in span)}
    stretches = []
    for first_s, last_s in pairwise(sorted(edges)):
        named = {name for nodes, *span in repairs if span[0] <= first_s < span[1] for name in nodes or gpus}
        stretches.append(Stretch(first_s, last_s, max(0, cluster.gpus - sum(gpus.get(name, 0) for name in named))))
    return stretches


def undeliverable(phases: Sequence[tuple[int, Span]], available: Sequence[Stretch]) -> Counter[int]:
    """By project, the GPU-seconds that it loses. While a cluster cannot meet all entitlements, they shrink alike."""
    first_s = available[0].starts_s
    changes: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for _, (starts_s, ends_s, gpu_seconds, _) in phases:
        changes[max(starts_s, first_s)][0] += gpu_seconds / (ends_s - starts_s)
        changes[max(ends_s, first_s)][0] -= gpu_seconds / (ends_s - starts_s)
    for starts_s, ends_s, gpus in available:
        changes[starts_s][1] += gpus
        changes[ends_s][1] -= gpus
    shortages, entitled, there = [], 0.0, 0.0
    for starts_s, ends_s in pairwise(sorted(changes)):
        entitled, there = entitled + changes[starts_s][0], there + changes[starts_s][1]
        if entitled > there:
            shortages.append((starts_s, ends_s, 1 - there / entitled))

    @cache
    def lost_s(starts_s: int, ends_s: int) -> float:
        return sum(share * max(0, min(last, ends_s) - max(first, starts_s)) for first, last, share in shortages)

    lost = Counter[int]()
    for project_id, (starts_s, ends_s, gpu_seconds, _) in phases if shortages else ():
        lost[project_id] += round(gpu_seconds / (ends_s - starts_s) * lost_s(max(starts_s, first_s), ends_s))
    return lost
