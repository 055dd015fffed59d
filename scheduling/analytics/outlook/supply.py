"""The entitlement that a cluster will not be able to meet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

from budgets.entitlement import Span
from scheduling.analytics.outlook.forecast import GpuSpan

Shortage = tuple[int, int, float]
"""A start and an end in epoch seconds, and the share of every entitlement that is lost between them."""


def shortages(entitlements: Iterable[Span], available: Sequence[GpuSpan]) -> list[Shortage]:
    """While a cluster cannot meet all entitlements, they shrink alike."""
    first_s = available[0].starts_s
    changes: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for starts_s, ends_s, gpu_seconds, _ in entitlements:
        changes[max(starts_s, first_s)][0] += gpu_seconds / (ends_s - starts_s)
        changes[max(ends_s, first_s)][0] -= gpu_seconds / (ends_s - starts_s)
    for starts_s, ends_s, gpus in available:
        changes[starts_s][1] += gpus
        changes[ends_s][1] -= gpus
    found, entitled, there = [], 0.0, 0.0
    for starts_s, ends_s in pairwise(sorted(changes)):
        entitled, there = entitled + changes[starts_s][0], there + changes[starts_s][1]
        if entitled > there:
            found.append((starts_s, ends_s, 1 - there / entitled))
    return found


def undeliverable(entitlements: Iterable[tuple[int, Span]], short: Sequence[Shortage]) -> Counter[int]:
    """By project, the GPU-seconds that it loses."""

    @cache
    def lost_s(starts_s: int, ends_s: int) -> float:
        return sum(share * max(0, min(last, ends_s) - max(first, starts_s)) for first, last, share in short)

    lost = Counter[int]()
    for project_id, (starts_s, ends_s, gpu_seconds, _) in entitlements:
        lost[project_id] += round(gpu_seconds / (ends_s - starts_s) * lost_s(starts_s, ends_s))
    return lost
