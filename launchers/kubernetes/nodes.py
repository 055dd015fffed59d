"""The cluster's nodes: what they offer, what fits on them, and which are dead."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from formats.errors import UnreadableFile
from formats.kubernetes.node import HEALTH_TAINTS, read_node, ready_condition
from launchers.inventory import Health, NodeReport
from launchers.kubernetes.api import Json
from launchers.kubernetes.pods import Pod, Taint
from launchers.kubernetes.resources import GPUS, HOST_PORT, MIB, ONE, Amounts, amounts

# The kubelet's own, and those of node-problem-detector. Others may be true of a node that is well.
BAD_CONDITIONS = (
    *("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"),
    *("KernelDeadlock", "ReadonlyFilesystem", "ContainerRuntimeUnhealthy", "KubeletUnhealthy"),
)
MAX_TAINTS = 100
POOL_TAINT = "tranche/pool"
"""With it an operator keeps other schedulers off Tranche's nodes."""
OUTSIDE_POOL = "tranche/outside-pool"
"""Only Tranche sees this taint, on the nodes that it meters and does not schedule."""


@dataclass(frozen=True, slots=True)
class KubernetesNode:
    report: NodeReport
    allocatable: Amounts
    taints: tuple[Taint, ...]
    is_ready: bool

    @property
    def gpu_resource(self) -> str:
        return max(GPUS, key=lambda name: self.allocatable[name])

    def offers(self, resource: str) -> int:
        return ONE if resource.startswith(HOST_PORT) else self.allocatable[resource]


def read_live_node(node: Json, bad_conditions: Collection[str]) -> KubernetesNode:
    status = node.get("status") or {}
    is_ready = (ready_condition(node) or {}).get("status") == "True"
    try:
        report, allocatable = read_node(node).node, amounts(status.get("allocatable") or status.get("capacity"))
    except UnreadableFile as error:
        reason = f"it cannot be read: {error}"
        report = NodeReport(node["metadata"]["name"], 0, health=Health.DRAINING, health_reason=reason)
        return KubernetesNode(report, Amounts(), (), is_ready)
    for condition in status.get("conditions") or ():
        if report.health is Health.HEALTHY and condition["type"] in bad_conditions and condition["status"] == "True":
            reason = ": ".join(filter(None, (condition["type"], condition.get("message"))))
            report = replace(report, health=Health.DRAINING, health_reason=reason.replace("\0", "")[:500])
    taints = tuple(
        Taint(each["key"], each.get("value", ""), each["effect"])
        for each in (node.get("spec") or {}).get("taints") or ()
        if each["effect"] != "PreferNoSchedule" and each["key"] not in HEALTH_TAINTS
        # These keep off work that takes no GPU, or does not come through Tranche.
        if not (each["effect"] == "NoSchedule" and each["key"] in (*GPUS, POOL_TAINT))
    )
    return KubernetesNode(report, allocatable, taints, is_ready)


class KubernetesNodes:
    def __init__(self, dead_after_s: float, pool: Mapping[str, str]) -> None:
        self.nodes: Mapping[str, KubernetesNode] = {}
        self._dead_after_s, self._pool = dead_after_s, pool
        self._silent_since: dict[str, float] = {}
        self._taints: set[Taint] = set()
        self._values_of_key: Counter[str] = Counter()
        self._is_cut_off = False

    def see(self, nodes: Mapping[str, KubernetesNode]) -> None:
        self.nodes = nodes
        self._taints = {taint for node in nodes.values() if node.report.gpus for taint in node.taints}
        self._values_of_key = Counter(key for key, _ in {(taint.key, taint.value) for taint in self._taints})
        self._silent_since = {name: since for name, since in self._silent_since.items() if not self.is_ready(name)}
        # When all fall silent together, the fault is more likely the control plane's, and their work goes on.
        self._is_cut_off = len(nodes) != 1 and not any(node.is_ready for node in nodes.values())

    def lose_sight(self) -> None:
        """Time in which the launcher could not look does not count against a node."""
        self._silent_since.clear()

    def is_ready(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].is_ready

    def is_draining(self, name: str) -> bool:
        return name in self.nodes and self.nodes[name].report.health is Health.DRAINING

    def is_in_pool(self, node: KubernetesNode) -> bool:
        return self._pool.items() <= node.report.labels.items()

    def is_dead(self, name: str, at_least_s: float) -> bool:
        if self.is_ready(name) or self._is_cut_off:
            self._silent_since.pop(name, None)
            return False
        now = time.monotonic()
        return now - self._silent_since.setdefault(name, now) >= max(self._dead_after_s, at_least_s)

    def reports(self, foreign: Iterable[Pod], in_use: Collection[str]) -> list[NodeReport]:
        """The GPU nodes, with what other schedulers have put on them."""
        on_node = defaultdict(list)
        for pod in foreign:
            if not pod.has_ended:
                on_node[pod.node].append(pod)
        return [
            self._report(node, on_node[name])
            for name, node in sorted(self.nodes.items())
            if node.report.gpus or node.report.gpu_model or name in in_use
        ]

    def tolerated(self, pods: Collection[Pod]) -> tuple[str, ...]:
        """Tranche's names for the taints that all of these pods tolerate."""
        tolerations = (each for pod in pods for each in pod.tolerations)
        named = {Taint(each.key, each.value or "", each.effect or "NoSchedule") for each in tolerations}
        known = self._taints | {taint for taint in named if taint.key and taint.key not in self._values_of_key}
        barred = {taint for taint in known if not all(pod.tolerates(taint) for pod in pods)}
        names = _names(known) - _names(barred)
        return tuple(sorted(names, key=lambda name: ("=" in name, name))[:MAX_TAINTS])

    def objection(self, pod: Pod, name: str, selector: Mapping[str, str], taken: Amounts) -> str:
        """Why a pod does not fit the chosen node, if it does not. The API server checks nothing when it binds."""
        node = self.nodes.get(name)
        if node is None or node.report.health is not Health.HEALTHY:
            return f"Node {name} is out of service."
        if not self.is_in_pool(node):
            return f"Node {name} is not in the pool that Tranche schedules."
        if any(node.report.labels.get(key) != value for key, value in selector.items()):
            return f"Node {name} no longer has the labels that the job selects."
        if taint := next((each for each in node.taints if not pod.tolerates(each)), None):
            return f"Node {name} has the taint {taint.key}, which the job does not tolerate."
        for resource, amount in pod.requests.items():
            if taken[resource] + amount > node.offers(resource):
                return f"Node {name} has too little {resource} left."
        return ""

    def _report(self, node: KubernetesNode, foreign: Collection[Pod]) -> NodeReport:
        # What daemons hold will never be free, so a job that needs it can never fit. Other pods are worth waiting for.
        left = node.allocatable - sum((pod.requests for pod in foreign if pod.is_daemon), Amounts())
        report, held = node.report, sum((pod.requests for pod in foreign if not pod.is_daemon), Amounts())
        # Tranche knows a taint by its key. Where nodes differ in its value, the value is part of its name.
        taints = (f"{each.key}={each.value}" if self._values_of_key[each.key] > 1 else each.key for each in node.taints)
        outside = () if self.is_in_pool(node) else (OUTSIDE_POOL,)
        return replace(
            report,
            foreign_gpus=min(report.gpus, sum(pod.gpus for pod in foreign)),
            foreign_cpu_millis=min(held["cpu"], left["cpu"]),
            foreign_memory_mib=min(held["memory"], left["memory"]) // MIB,
            cpu_millis=None if report.cpu_millis is None else left["cpu"],
            memory_mib=None if report.memory_mib is None else left["memory"] // MIB,
            taints=tuple(dict.fromkeys((*outside, *taints)))[:MAX_TAINTS],
        )


def _names(taints: Iterable[Taint]) -> set[str]:
    return {name for taint in taints for name in (taint.key, f"{taint.key}={taint.value}")}
