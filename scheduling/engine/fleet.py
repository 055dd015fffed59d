"""The nodes of a cluster, indexed by how many GPUs each has to offer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING

from scheduling.engine.records import JobId, Node
from scheduling.engine.resources import UNLIMITED, Resources, gpus_in, resources_of

if TYPE_CHECKING:
    from scheduling.engine.jobs import RunningJob
    from scheduling.engine.reservations.bookings import Booking

Selector = tuple[frozenset[tuple[str, str]], frozenset[str]]
"""The labels that a job asks for, and the taints that it tolerates."""
ANY: Selector = frozenset(), frozenset()

_BYTE = 255


def capacity_of(node: Node, *, without_foreign: bool = False) -> Resources:
    gpus, cpus, memory = (
        (node.foreign_gpus, node.foreign_cpu_millis, node.foreign_memory_mib) if without_foreign else (0, 0, 0)
    )
    return resources_of(_left(node.gpus, gpus), _left(node.cpu_millis, cpus), _left(node.memory_mib, memory))


def _left(amount: int | None, taken: int) -> int:
    return UNLIMITED if amount is None else min(max(amount - taken, 0), UNLIMITED)


def suits(node: Node, selector: Selector) -> bool:
    labels, tolerations = selector
    return node.taints <= tolerations and all(node.labels.get(key) == value for key, value in labels)


class NodeState:
    """A node with what is on it."""

    __slots__ = ("bookings", "capacity", "draining", "free_gpus", "idle", "index", "name", "runs", "soon", "spec")

    def __init__(self, index: int, spec: Node) -> None:
        self.index = index
        self.spec = spec
        self.name = spec.name
        self.draining = spec.draining
        self.capacity = capacity_of(spec, without_foreign=True)
        self.idle = self.capacity
        """Neither in use nor held for a job. Negative while a hold waits for its victims."""
        self.soon = self.capacity
        """What is idle once the jobs that have notice have left."""
        self.free_gpus = 0
        """Those of free jobs that have no notice."""
        self.runs: dict[JobId, RunningJob] = {}
        self.bookings: list[Booking] = []


class GpuIndex:
    """A number of GPUs for each node. One byte a node lets `bytes` methods search all nodes at once."""

    __slots__ = ("_bytes", "_gpus", "_nodes", "_widest", "total")

    def __init__(self, nodes: list[NodeState], widest: int) -> None:
        self._nodes = nodes
        self._widest = min(widest, _BYTE)
        self._gpus = [0] * len(nodes)
        self._bytes = bytearray(len(nodes))
        self.total = 0

    def set(self, index: int, gpus: int) -> None:
        if gpus < 0:
            gpus = 0
        self.total += gpus - self._gpus[index]
        self._gpus[index] = gpus
        self._bytes[index] = gpus if gpus < _BYTE else _BYTE

    def nodes_with(self, gpus: int) -> Iterator[NodeState]:
        """Those with at least so many, tightest fit first."""
        for level in range(min(gpus, _BYTE), self._widest + 1):
            index = self._bytes.find(level)
            while index >= 0:
                yield self._nodes[index]
                index = self._bytes.find(level, index + 1)

    def could_hold(self, replicas: int, gpus_per_replica: int, *, without: NodeState | None = None) -> bool:
        """False only if GPUs are lacking. CPU, memory, labels and bookings may still say no."""
        if not gpus_per_replica:
            return True
        if without:
            replicas += self._gpus[without.index] // gpus_per_replica
        if self.total < replicas * gpus_per_replica:
            return False
        if self._widest == _BYTE or gpus_per_replica == 1:
            return True
        slots = self._bytes.translate(*_replicas_by_gpus(gpus_per_replica))
        return len(slots) >= replicas or sum(slots) >= replicas


@cache
def _replicas_by_gpus(gpus_per_replica: int) -> tuple[bytes, bytes]:
    """For `bytes.translate`: turn GPUs into replicas, and delete the nodes that take none."""
    return bytes(gpus // gpus_per_replica for gpus in range(_BYTE + 1)), bytes(range(min(gpus_per_replica, _BYTE)))


class Fleet:
    def __init__(self, nodes: Iterable[Node]) -> None:
        ordered = sorted({node.name: node for node in nodes}.values(), key=lambda node: (node.rack, node.name))
        self.nodes = [NodeState(index, node) for index, node in enumerate(ordered)]
        self.named = {node.name: node for node in self.nodes}
        self.draining = [node for node in self.nodes if node.draining]
        self.healthy = [node for node in self.nodes if not node.draining]
        self.healthy_gpus = sum(gpus_in(node.capacity) for node in self.healthy)
        self.has_racks = len({node.rack for node in ordered}) > 1
        widest = max((gpus_in(node.capacity) for node in self.healthy), default=0)
        self.idle = GpuIndex(self.nodes, widest)
        self.soon = GpuIndex(self.nodes, widest)
        self.without_free_jobs = GpuIndex(self.nodes, widest)
        """What would be idle soon if every free job had notice. Draining nodes count as none in all three."""
        self._barred: dict[Selector, frozenset[NodeState]] = {}
        for node in self.healthy:
            self.adjust(node, 0, 0)

    def adjust(self, node: NodeState, idle: Resources, soon: Resources, free_gpus: int = 0) -> None:
        node.idle += idle
        node.soon += soon
        node.free_gpus += free_gpus
        if not node.draining:
            index, soon_gpus = node.index, gpus_in(node.soon)
            self.idle.set(index, gpus_in(node.idle))
            self.soon.set(index, soon_gpus)
            self.without_free_jobs.set(index, soon_gpus + node.free_gpus)

    def barred(self, selector: Selector) -> frozenset[NodeState]:
        """The nodes whose labels or taints keep a job off."""
        if selector not in self._barred:
            self._barred[selector] = frozenset(node for node in self.nodes if not suits(node.spec, selector))
        return self._barred[selector]

    @cached_property
    def ordinary_nodes(self) -> list[NodeState]:
        """The healthy nodes without taints that are of the commonest size, if there are several."""
        untainted = [node for node in self.healthy if node.spec.gpus and not node.spec.taints]
        sizes = Counter(gpus_in(node.capacity) for node in untainted).most_common(1)
        return [node for gpus, count in sizes if count > 1 for node in untainted if gpus_in(node.capacity) == gpus]
