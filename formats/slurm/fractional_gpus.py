"""The parts of GPUs that a Slurm job holds: MIG slices, shards, or percentages of a card under MPS."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from formats.gpu_parts import MIG_PROFILE, mig_part
from formats.slurm.sacct_record import count_of, gres_entries

USUAL_PARTS = {"mps": 1 / 100}
"""Slurm counts MPS in hundredths of a card unless a node says otherwise. Shards have no usual size."""
_SHARED = re.compile(r"(?:^|[,/:])(?:shard|mps)\b", re.IGNORECASE)


class GpuSize(NamedTuple):
    gpus: int
    gpu_share: float = 1
    """What part of a whole GPU each of them is, on average."""


@lru_cache(maxsize=4096)
def names_parts(resources: str) -> bool:
    return bool(MIG_PROFILE.search(resources) or _SHARED.search(resources))


def size_of(resources: str, node_parts: Mapping[str, float], times: int = 1) -> GpuSize | None:
    """The GPUs in a TRES or GRES text, on a node with these `gpu_parts`. None for shards of unknown size."""
    untyped, typed, sliced = Counter[str](), Counter[str](), Counter[float]()
    for kind, model, count in gres_entries(resources):
        (typed if model else untyped)[kind] += count_of(count) * times
        if kind == "gpu" and (part := mig_part(model)):
            sliced[part] += count_of(count) * times
    held = typed | untyped
    if gpus := held["gpu"]:
        # Unless accounting tracks their types, slices look like GPUs, and only their node tells what they are.
        others = (gpus - sliced.total()) * node_parts.get("gpu", 1)
        return GpuSize(gpus, (others + sum(part * count for part, count in sliced.items())) / gpus)
    parts = {**USUAL_PARTS, **node_parts}
    if not held.keys() <= parts.keys():
        return None
    amount = round(sum(count * parts[kind] for kind, count in held.items()), 9)
    return GpuSize(math.ceil(amount), amount / math.ceil(amount)) if amount else GpuSize(0)
