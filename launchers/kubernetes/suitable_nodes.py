"""Which nodes suit a gang, by what Tranche itself knows nothing of: volumes, affinities, ports and further resources.

Tranche places by labels. So the nodes that suit a gang are reported with a label of their own, which its arrival
selects. Gangs with the same demands share the label. It never reaches Kubernetes.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from launchers.inventory import NodeReport
from launchers.kubernetes.affinity import ANYWHERE, Affinity, allows
from launchers.kubernetes.cluster_view import View
from launchers.kubernetes.nodes import KubernetesNode
from launchers.kubernetes.pod_requests import MAX_GANG_SIZE
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.resources import GPUS, Amounts, gpus_in
from launchers.protocol import Arrival

LABEL = "tranche/suits-"
NOT_REPORTED_YET = "Tranche is finding the nodes that suit it."
_KNOWN_TO_TRANCHE = ("cpu", "memory", "pods", *GPUS)


@dataclass(frozen=True, slots=True)
class Demands:
    gpus: int
    resources: tuple[tuple[str, int], ...]
    affinities: tuple[Affinity, ...]

    def allow(self, node: KubernetesNode) -> bool:
        return all(allows(each, node.report.name, node.report.labels) for each in self.affinities)

    def room(self, node: KubernetesNode, taken: Amounts) -> int:
        """For how many such pods its further resources would do."""
        counts = ((node.offers(name) - taken[name]) // amount for name, amount in self.resources)
        return max(0, min((self.room_by_gpus(node), *counts)))

    def room_by_gpus(self, node: KubernetesNode) -> int:
        """Tranche knows only GPU nodes, so even a pod without GPUs needs one."""
        return node.report.gpus // self.gpus if self.gpus else MAX_GANG_SIZE * bool(node.report.gpus)


class SuitableNodes:
    def __init__(self, view: View) -> None:
        self._view = view
        self._room: dict[Demands, dict[str, int]] = {}
        self._labelled: dict[str, set[str]] = {}
        self._reported: set[str] = set()

    @property
    def has_unreported(self) -> bool:
        return not self._labelled.keys() <= self._reported

    def begin_round(self) -> None:
        self._room, self._labelled = {}, {}

    def narrow(self, arrival: Arrival, pods: Sequence[Pod]) -> Arrival:
        """The arrival, with the label of the nodes that suit its pods, or else with what it waits for."""
        arrival = replace(arrival, labels=without_own_labels(arrival.labels), waits_for="")
        needs = [self._view.volumes.needs(pod) for pod in pods]
        if reason := next(filter(None, (each.obstacle or each.underway for each in needs)), ""):
            return replace(arrival, waits_for=reason)
        kinds = Counter(_demands(pod, each.affinities) for pod, each in zip(pods, needs, strict=True))
        if not any(each.resources or each.affinities for each in kinds):
            return arrival
        if not (suited := self._nodes_for_roles(kinds) if arrival.roles else self._nodes_for_equals(kinds)):
            return replace(arrival, waits_for=_what_lacks(list(kinds)))
        nodes, label = self._view.fleet.nodes, LABEL + hashlib.sha256(repr(kinds).encode()).hexdigest()[:12]
        self._labelled[label] = suited
        # Tranche would fill a node's GPUs with replicas that cannot share its one port or network card.
        empty = (nodes[name] for name in self._labelled[label])
        alike = Counter(pod.gpus for pod in pods)
        is_scarce = any(
            each.room(node, Amounts()) < min(alike[each.gpus], each.room_by_gpus(node))
            for node in empty
            for each in kinds
            if alike[each.gpus] > 1
        )
        arrival = replace(arrival, one_per_node=is_scarce)
        if label not in self._reported:
            return replace(arrival, waits_for=NOT_REPORTED_YET)
        return replace(arrival, labels=arrival.labels | {label: "true"})

    def labelled(self, reports: Sequence[NodeReport]) -> list[NodeReport]:
        """Tranche would turn away an arrival that came before its label."""
        self._reported = set(self._labelled)
        return [
            replace(node, labels=node.labels | {key: "true" for key, on in self._labelled.items() if node.name in on})
            for node in reports
        ]

    def _nodes_for_equals(self, kinds: Counter[Demands]) -> set[str]:
        """Empty if they are too few."""
        rooms = [self._room_for(each) for each in kinds]
        common = {name: min(room.get(name, 0) for room in rooms) for name in rooms[0]}
        # Pods that each have a volume on another node have no node in common.
        room = common if sum(common.values()) >= kinds.total() else {name: 1 for each in rooms for name in each}
        are_enough = sum(room.values()) >= kinds.total() and all(rooms)
        return {name for name, count in room.items() if count and are_enough}

    def _nodes_for_roles(self, kinds: Counter[Demands]) -> set[str]:
        """Those that suit every role, since a job's labels hold for all its roles. Empty if they are too few."""
        common = set.intersection(*(set(self._room_for(each)) for each in kinds))
        are_enough = all(sum(self._room_for(each)[name] for name in common) >= count for each, count in kinds.items())
        return common if are_enough else set()

    def _room_for(self, demands: Demands) -> dict[str, int]:
        if demands not in self._room:
            fleet = self._view.fleet
            allowed = (node for node in fleet.nodes.values() if fleet.is_in_pool(node) and demands.allow(node))
            rooms = ((node.report.name, self._room_on(node, demands)) for node in allowed)
            self._room[demands] = {name: room for name, room in rooms if room}
        return self._room[demands]

    def _room_on(self, node: KubernetesNode, demands: Demands) -> int:
        if not (room := demands.room(node, Amounts())) or not demands.resources:
            return room
        pods = self._view.pods_on(node.report.name)
        taken = sum((pod.requests for pod in pods), Amounts())
        if node.report.gpus - gpus_in(taken) < demands.gpus:
            # Tranche has to free GPUs here first, which frees the rest of what its pods hold.
            taken = sum((pod.requests for pod in pods if not pod.was_bound_by_tranche), Amounts())
        return demands.room(node, taken)


def without_own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if not key.startswith(LABEL)}


def suits(view: View, pod: Pod, node: str) -> bool:
    """Whether its node affinity and its volumes allow the node."""
    demands = _demands(pod, view.volumes.needs(pod).affinities)
    return node in view.fleet.nodes and demands.allow(view.fleet.nodes[node])


def match_nodes(view: View, pods: Sequence[Pod], nodes: Sequence[str]) -> list[str]:
    """The chosen nodes in the order of the pods. Those with the least choice pick first."""
    choices = [{node for node in set(nodes) if suits(view, pod, node)} for pod in pods]
    left, picked = list(nodes), {}
    for rank in sorted(range(len(pods)), key=lambda rank: len(choices[rank])):
        picked[rank] = next((node for node in left if node in choices[rank]), left[0])
        left.remove(picked[rank])
    return [picked[rank] for rank in range(len(pods))]


def _demands(pod: Pod, of_volumes: Sequence[Affinity]) -> Demands:
    resources = sorted(each for each in pod.requests.items() if each[0] not in _KNOWN_TO_TRANCHE)
    affinities = dict.fromkeys((pod.terms.affinity if pod.terms else ANYWHERE, *of_volumes))
    return Demands(pod.gpus, tuple(resources), tuple(each for each in affinities if () not in each))


def _what_lacks(kinds: Sequence[Demands]) -> str:
    names = ", ".join(sorted({name for each in kinds for name, _ in each.resources}))
    wants = [f"have {names} to spare"] if names else []
    wants += ["meet its node affinity and reach its volumes"] if any(each.affinities for each in kinds) else []
    return f"Too few GPU nodes {' and '.join(wants)}."[:500]
