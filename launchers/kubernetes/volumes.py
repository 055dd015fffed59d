"""Where a pod's volumes let it run, and getting them ready there, as kube-scheduler does before it binds a pod."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from launchers.kubernetes.affinity import Affinity, allows
from launchers.kubernetes.api import Api, Json, KubernetesRefusal
from launchers.kubernetes.informer import Mirror
from launchers.kubernetes.nodes import KubernetesNode
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.storage import SELECTED_NODE, Claim, Volume, read_claim, read_storage_class, read_volume


@dataclass(slots=True)
class VolumeNeeds:
    affinities: list[Affinity] = field(default_factory=list)
    """A node must meet each of them."""
    unbound: list[Claim] = field(default_factory=list)
    """Those that get their volumes once the pod has a node."""
    obstacle: str = ""
    """Why it can run nowhere now."""
    underway: str = ""
    """The same, for what will pass by itself."""


class Volumes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._claims = Mirror(api, "/api/v1/persistentvolumeclaims", read_claim, is_optional=True)
        self._volumes = Mirror(api, "/api/v1/persistentvolumes", read_volume, is_optional=True)
        self._classes = Mirror(api, "/apis/storage.k8s.io/v1/storageclasses", read_storage_class, is_optional=True)
        self.mirrors: list[Mirror[Any]] = [self._claims, self._volumes, self._classes]
        self._users: dict[str, str] = {}

    def see_users(self, bound: Iterable[Pod]) -> None:
        self._users = {f"{pod.namespace}/{claim}": pod.name for pod in bound for claim in pod.claims}

    def needs(self, pod: Pod) -> VolumeNeeds:
        needs = VolumeNeeds()
        for name in () if any(mirror.is_forbidden for mirror in self.mirrors) else pod.claims:
            key = f"{pod.namespace}/{name}"
            claim = self._claims.items.get(key)
            if claim is None or claim.is_deleted:
                needs.obstacle = f"Its claim {name} {'is being deleted' if claim else 'does not exist'}."
            elif "ReadWriteOncePod" in claim.shape.access and self._users.get(key, pod.name) != pod.name:
                needs.obstacle = f"Its claim {name} is for one pod at a time, and {self._users[key]} has it."
            elif claim.is_bound and claim.volume in self._volumes.items:
                needs.affinities.append(self._volumes.items[claim.volume].affinity)
            else:
                self._see_unbound(claim, needs)
        return needs

    def ask_for(self, claim: Claim, node: KubernetesNode) -> None:
        """Give the claim the smallest volume that the node has for it, or else have one made there."""
        name, labels = node.report.name, node.report.labels
        if near := [each for each in self._free_for(claim) if allows(each.affinity, name, labels)]:
            volume = min(near, key=lambda each: (each.shape.size, each.name))
            metadata = {
                "resourceVersion": volume.version,
                "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
            }
            reference = {"kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name}
            change = {"metadata": metadata, "spec": {"claimRef": reference | {"apiVersion": "v1", "uid": claim.uid}}}
            self._change(f"/api/v1/persistentvolumes/{volume.name}", change)
        else:
            path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
            self._change(path, {"metadata": {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: name}}})

    def _see_unbound(self, claim: Claim, needs: VolumeNeeds) -> None:
        storage_class = self._classes.items.get(claim.shape.storage_class)
        is_promised = any(each.is_promised_to(claim) for each in self._volumes.items.values())
        if claim.volume or claim.selected_node or is_promised or not (storage_class and storage_class.waits_for_a_pod):
            needs.underway = f"Its claim {claim.name} is not bound to a volume yet."
        elif places := (*storage_class.provisions, *(term for each in self._free_for(claim) for term in each.affinity)):
            needs.affinities.append(tuple(dict.fromkeys(places)))
            needs.unbound.append(claim)
        else:
            needs.obstacle = f"No free volume suits its claim {claim.name}."

    def _free_for(self, claim: Claim) -> list[Volume]:
        return [volume for volume in self._volumes.items.values() if volume.suits(claim)]

    def _change(self, path: str, change: Json) -> None:
        try:
            self._api.call("PATCH", path, change)
        except KubernetesRefusal as refusal:
            # It has changed since it was read, often by the last such call, and the watch will show how.
            if refusal.status != 409:
                raise
