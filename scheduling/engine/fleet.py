"""The nodes of a cluster, indexed by the GPUs that are idle now and by those that soon will be."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from scheduling.engine.loads import UNLIMITED, Load, gpus_in, load_of
from scheduling.engine.records import JobId, Node

if TYPE_CHECKING:
    from scheduling.engine.bookings import Booking
    from scheduling.engine.work import Run

Selector = tuple[frozenset[tuple[str, str]], frozenset[str]]
"""The labels that a job asks for, and the taints that it tolerates."""

_WIDEST_INDEXED = 255
_TALLY_TOP = 1 << 15


def capacity_of(node: Node, gpus: int) -> Load:
    cpu_millis = UNLIMITED if node.cpu_millis is None else min(node.cpu_millis, UNLIMITED)
    memory_mib = UNLIMITED if node.memory_mib is None else min(node.memory_mib, UNLIMITED)
    return load_of(min(max(gpus, 0), _TALLY_TOP - 1), cpu_millis, memory_mib)


def suits(node: Node, selector: Selector) -> bool:
    labels, tolerations = selector
    return node.taints <= tolerations and all(node.labels.get(key) == value for key, value in labels)


class Host:
    """A node with what is on it."""

    __slots__ = ("bookings", "capacity", "draining", "idle", "index", "kept_clear", "name", "node", "runs", "soon")

    def __init__(self, index: int, node: Node) -> None:
        self.index = index
        self.node = node
        self.name = node.name
        self.draining = node.draining
        self.capacity = capacity_of(node, node.gpus - node.foreign_gpus)
        self.idle = self.capacity
        """Neither in use nor held for a job. Negative while a hold waits for its victims."""
        self.soon = self.capacity
        """What is idle once the jobs that have notice have left."""
        self.runs: dict[JobId, Run] = {}
        self.bookings: list[Booking] = []
        self.kept_clear = 0
        """For the rest of this round of the cycle, charged jobs of up to so many GPUs must go elsewhere."""


class Tally:
    """GPUs per node. Read as one long integer, a tally is added to another for all nodes at once."""

    __slots__ = ("_counts", "_packed")

    def __init__(self, hosts: int) -> None:
        self._counts = array("H", bytes(2 * hosts))
        self._packed: int | None = 0

    def add(self, host: Host, gpus: int) -> None:
        self._counts[host.index] += gpus
        self._packed = None

    def set(self, host: Host, gpus: int) -> int:
        """Returns the change."""
        if change := gpus - self._counts[host.index]:
            self._counts[host.index] = gpus
            self._packed = None
        return change

    def packed(self) -> int:
        if self._packed is None:
            self._packed = int.from_bytes(self._counts, sys.byteorder)
        return self._packed


class Fleet:
    def __init__(self, nodes: Iterable[Node]) -> None:
        ordered = sorted({node.name: node for node in nodes}.values(), key=lambda node: (node.rack, node.name))
        self.hosts = [Host(index, node) for index, node in enumerate(ordered)]
        self.named = {host.name: host for host in self.hosts}
        self.draining = [host for host in self.hosts if host.draining]
        self.healthy = [host for host in self.hosts if not host.draining]
        self.healthy_gpus = sum(gpus_in(host.capacity) for host in self.healthy)
        self.has_racks = len({node.rack for node in ordered}) > 1
        self.idle_gpus = self.soon_gpus = 0
        self.soon = Tally(len(self.hosts))
        self.protected_runs = [0] * len(self.hosts)
        self._idle = bytearray(len(self.hosts))
        self._soon = bytearray(len(self.hosts))
        self._idle_by_host = [0] * len(self.hosts)
        self._widest = min(max((gpus_in(host.capacity) for host in self.healthy), default=0), _WIDEST_INDEXED)
        self._ones = int.from_bytes(array("H", [1] * len(self.hosts)), sys.byteorder)
        self._tops = self._ones * _TALLY_TOP
        self._barred: dict[Selector, frozenset[Host]] = {}
        for host in self.hosts:
            host.idle = host.soon = 0
            self.adjust(host, host.capacity, host.capacity)

    def adjust(self, host: Host, idle: Load, soon: Load) -> None:
        host.idle += idle
        host.soon += soon
        if host.draining:
            return
        index = host.index
        idle_gpus, soon_gpus = gpus_in(host.idle) if idle else self._idle_by_host[index], gpus_in(host.soon)
        if idle_gpus < 0:
            idle_gpus = 0
        if soon_gpus < 0:
            soon_gpus = 0
        self.idle_gpus += idle_gpus - self._idle_by_host[index]
        self._idle_by_host[index] = idle_gpus
        self._idle[index] = idle_gpus if idle_gpus < _WIDEST_INDEXED else _WIDEST_INDEXED
        self._soon[index] = soon_gpus if soon_gpus < _WIDEST_INDEXED else _WIDEST_INDEXED
        self.soon_gpus += self.soon.set(host, soon_gpus)

    def with_idle(self, gpus: int) -> Iterator[Host]:
        """The healthy nodes with at least so many idle GPUs, tightest fit first."""
        return self._scan(self._idle, gpus)

    def with_soon(self, gpus: int) -> Iterator[Host]:
        return self._scan(self._soon, gpus)

    def _scan(self, levels: bytearray, gpus: int) -> Iterator[Host]:
        for level in range(min(gpus, _WIDEST_INDEXED), self._widest + 1):
            index = levels.find(level)
            while index >= 0:
                yield self.hosts[index]
                index = levels.find(level, index + 1)

    def could_hold(self, packed: int, replicas: int, gpus_per_replica: int) -> bool:
        """Whether a sum of tallies has GPUs for a gang. CPU, memory, labels and bookings may still say no."""
        for gpus in range(gpus_per_replica, _TALLY_TOP, gpus_per_replica):
            hosts = ((packed + self._ones * (_TALLY_TOP - gpus)) & self._tops).bit_count()
            replicas -= hosts
            if replicas <= 0 or not hosts:
                break
        return replicas <= 0

    def unpacked(self, packed: int) -> Sequence[int]:
        return array("H", packed.to_bytes(2 * len(self.hosts), sys.byteorder))

    def barred(self, selector: Selector) -> frozenset[Host]:
        """The nodes whose labels or taints keep a job off."""
        if selector not in self._barred:
            self._barred[selector] = frozenset(host for host in self.hosts if not suits(host.node, selector))
        return self._barred[selector]


def names_of(replicas: Mapping[Host, int]) -> tuple[str, ...]:
    return tuple([host.name for host, count in replicas.items() for _ in range(count)])
