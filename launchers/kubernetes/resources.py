"""Amounts of CPU, memory, GPUs and whatever else a node offers. All are in thousandths, as Kubernetes keeps them."""

import math
from collections import Counter

from formats.kubernetes.gpus import NVIDIA, OTHER_VENDORS
from formats.kubernetes.quantities import quantity
from launchers.kubernetes.api import Json

GPUS = (NVIDIA, *OTHER_VENDORS)
ONE = 1000
MIB = 2**20 * ONE

Amounts = Counter[str]


def amounts(resources: Json | None) -> Amounts:
    return Counter({name: math.ceil((quantity(resources or {}, name) or 0) * ONE) for name in resources or {}})


def gpus_in(held: Amounts) -> int:
    return sum(held[name] for name in GPUS) // ONE


def requests_of(spec: Json) -> Amounts:
    """What the kubelet sets aside for a pod: the most that it needs at any one time, and its overhead."""
    sidecars, starting = Amounts(), Amounts()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += _requests(container)
        else:
            starting |= sidecars + _requests(container)
    total = sum(map(_requests, spec["containers"]), sidecars) | starting
    for name, amount in _requests(spec).items():
        total[name] = amount
    return total + amounts(spec.get("overhead")) + Counter(pods=ONE)


def _requests(holder: Json) -> Amounts:
    # The API server has already copied limits into the requests that were left out.
    return amounts((holder.get("resources") or {}).get("requests"))
