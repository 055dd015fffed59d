"""The size of a gang. If its pods differ in their GPUs, it has a role for each kind of pod."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from launchers.kubernetes.pod_requests import Unacceptable
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.resources import MIB
from launchers.protocol import MAX_ROLES, Arrival, Role

LARGEST = 2**31 - 1


def by_role(pods: Sequence[Pod]) -> dict[str, list[Pod]]:
    """The widest role comes first. Pods with equal GPUs are one role, which has no name."""
    if len({pod.gpus for pod in pods}) == 1:
        return {"": list(pods)}
    for naming in name_of, _name_by_gpus:
        roles = _grouped(pods, naming)
        if len(roles) <= MAX_ROLES and all(len({pod.gpus for pod in each}) == 1 for each in roles.values()):
            return roles
    raise Unacceptable(f"The pods of gang {pods[0].gang} ask for more than {MAX_ROLES} different numbers of GPUs.")


def sized(arrival: Arrival, pods_by_role: dict[str, list[Pod]]) -> Arrival:
    roles = tuple(_role(name, pods) for name, pods in pods_by_role.items())
    if len(roles) > 1:
        return replace(arrival, roles=roles)
    [only] = roles
    return replace(
        arrival,
        replicas=only.replicas,
        gpus_per_replica=only.gpus_per_replica,
        cpu_millis=only.cpu_millis,
        memory_mib=only.memory_mib,
    )


def _role(name: str, pods: Sequence[Pod]) -> Role:
    cpu_millis, memory = (max(pod.requests[resource] for pod in pods) for resource in ("cpu", "memory"))
    return Role(name, len(pods), min(pods[0].gpus, LARGEST), min(cpu_millis, LARGEST), min(-(-memory // MIB), LARGEST))


def _grouped(pods: Sequence[Pod], naming: Callable[[Pod], str]) -> dict[str, list[Pod]]:
    roles = defaultdict(list)
    for pod in sorted(pods, key=lambda pod: (-pod.gpus, naming(pod))):
        roles[naming(pod)].append(pod)
    return roles


def name_of(pod: Pod) -> str:
    return re.sub(r"[^a-z0-9]", "_", pod.role.lower()).lstrip("0123456789_")[:20] or _name_by_gpus(pod)


def _name_by_gpus(pod: Pod) -> str:
    return f"gpus_{min(pod.gpus, LARGEST)}" if pod.gpus else "cpu"
