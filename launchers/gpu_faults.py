"""Which nodes have a faulty GPU.

Some of DCGM's readings do not go away with a repair: the last Xid stays until DCGM restarts, and the count of remapped
rows for good. So a fault that they show lasts only until there is a sign of repair, and that is kept in the journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from formats.dcgm import HARDWARE_XIDS, MEMORY_ERRORS, GpuActivity
from launchers.inventory import Health, NodeReport
from launchers.journal import Journal


@dataclass(frozen=True, slots=True)
class _History:
    """One GPU's readings as they were last seen."""

    xid: int = 0
    remapped_rows: int | None = None
    fault: str = ""
    energy_mj: int | None = None
    """At the fault."""


class GpuFaults:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._histories: dict[str, dict[str, _History]] = {
            node: {gpu: _History(**each) for gpu, each in gpus.items()}
            for node, gpus in journal.recall("gpu_histories", {}).items()
        }
        self._present: dict[str, str] = {}
        """By node, a fault that goes away with the reading that shows it."""
        self._cordoned: set[str] = set()

    def see(self, readings: Mapping[str, Sequence[GpuActivity]]) -> None:
        """A node that cannot be read keeps the faults that it had."""
        histories = dict(self._histories)
        for node, gpus in readings.items():
            known = histories.get(node, {})
            histories[node] = {_name(gpu): _next(known.get(_name(gpu), _History()), gpu) for gpu in gpus}
            self._present[node] = next((f"GPU {gpu.index}: {gpu.fault}" for gpu in gpus if gpu.fault), "")
        self._keep(histories)

    def applied_to(self, nodes: Sequence[NodeReport]) -> list[NodeReport]:
        """Whoever drains a node in the cluster and then puts it back says that it has been repaired."""
        back = [node.name for node in nodes if node.name in self._cordoned and node.health is Health.HEALTHY]
        unwell = {node.name: node.health for node in nodes if node.health is not Health.HEALTHY}
        self._cordoned = {
            name for name, health in unwell.items() if health is Health.DRAINING or name in self._cordoned
        }
        if repaired := {name: _repaired(self._histories[name]) for name in back if name in self._histories}:
            self._keep(self._histories | repaired)
        return [
            replace(node, health=Health.DRAINING, health_reason=fault)
            if node.health is Health.HEALTHY and (fault := self._fault_of(node.name))
            else node
            for node in nodes
        ]

    def _fault_of(self, node: str) -> str:
        past = (each.fault for each in self._histories.get(node, {}).values() if each.fault)
        return self._present.get(node) or next(past, "")

    def _keep(self, histories: dict[str, dict[str, _History]]) -> None:
        if histories != self._histories:
            self._histories = histories
            plain = {node: {gpu: asdict(each) for gpu, each in gpus.items()} for node, gpus in histories.items()}
            self._journal.note("gpu_histories", plain)


def _next(known: _History, gpu: GpuActivity) -> _History:
    rows = known.remapped_rows if gpu.remapped_rows is None else gpu.remapped_rows
    seen = replace(known, xid=gpu.last_xid, remapped_rows=rows)
    if gpu.last_xid in HARDWARE_XIDS and gpu.last_xid != known.xid:
        fault = f"Xid {gpu.last_xid}, {HARDWARE_XIDS[gpu.last_xid]}"
    elif known.remapped_rows is not None and (rows or 0) > known.remapped_rows:
        fault = MEMORY_ERRORS
    else:
        # Energy is counted from when the driver was loaded. A program's later Xid hides a fault and mends nothing.
        was_reloaded = gpu.energy_mj is not None and gpu.energy_mj < (known.energy_mj or 0)
        was_restarted = known.xid and not gpu.last_xid
        return replace(seen, fault="", energy_mj=None) if was_reloaded or was_restarted else seen
    return replace(seen, fault=f"GPU {gpu.index}: {fault}", energy_mj=gpu.energy_mj)


def _repaired(gpus: Mapping[str, _History]) -> dict[str, _History]:
    return {name: replace(each, fault="", energy_mj=None) for name, each in gpus.items()}


def _name(gpu: GpuActivity) -> str:
    return gpu.uuid or gpu.index
