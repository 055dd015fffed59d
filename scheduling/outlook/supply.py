"""The entitlement that a cluster will not be able to meet."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from budgets.entitlement import Span
from scheduling.outlook.forecast import Stretch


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
