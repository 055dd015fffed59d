"""A host's GPUs, from what its agent has said."""

from dataclasses import dataclass

from formats.dcgm import GpuActivity
from launchers.local.host import HostConnection

FRESH_FOR_S = 60


@dataclass(frozen=True)
class Hardware:
    gpus: list[GpuActivity]
    users: dict[str, str]
    """By GPU, the Unix user of a program that is on it."""
    error: str = ""
    is_fresh: bool = False


def hardware_of(host: HostConnection) -> Hardware:
    """GPUs that are only counted are known by their index, and have no readings."""
    if host.gpus is not None:
        return Hardware([GpuActivity(str(index), str(index), "", host.name, None) for index in range(host.gpus)], {})
    said = host.answer.said if host.answer else {}
    gpus = []
    for index, uuid, model, busy, errors in said.get("gpus", ()):
        fault = "uncorrectable memory errors" if errors.isdigit() and int(errors) else ""
        gpus.append(GpuActivity(uuid, index, model, host.name, float(busy) if busy.isdigit() else None, fault=fault))
    is_fresh = "read_at" in said and said["now"] - said["read_at"] < FRESH_FOR_S and not host.trouble
    return Hardware(gpus, said.get("users", {}), said.get("gpu_error", ""), is_fresh)
