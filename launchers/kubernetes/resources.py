"""Amounts of CPU, memory, GPUs and whatever else a node offers. All are in thousandths, as Kubernetes keeps them."""

import math
from collections import Counter

from formats.kubernetes.gpus import NVIDIA, OTHER_VENDORS
from formats.kubernetes.quantities import quantity
from launchers.kubernetes.api import Json

GPUS = (NVIDIA, *OTHER_VENDORS)
HOST_PORT = "host port "
"""A port of the node counts as a resource of which every node has one."""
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
    return total + amounts(spec.get("overhead")) + Counter(pods=ONE) + _host_ports(spec)


def _host_ports(spec: Json) -> Amounts:
    # With hostNetwork, the API server has already made each port a host port.
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    ports = (port for each in containers for port in each.get("ports") or () if port.get("hostPort"))
    return Counter({f"{HOST_PORT}{port['hostPort']}/{port.get('protocol', 'TCP')}": ONE for port in ports})


def _requests(holder: Json) -> Amounts:
    # The API server has already copied limits into the requests that were left out.
    return amounts((holder.get("resources") or {}).get("requests"))
