"""Claims, volumes and storage classes, cut down to what the launcher needs."""

from dataclasses import dataclass

from launchers.kubernetes.affinity import ANYWHERE, Affinity, Rule, Term, read_affinity, read_rules
from launchers.kubernetes.api import Json
from launchers.kubernetes.resources import amounts

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


@dataclass(frozen=True, slots=True)
class VolumeSpec:
    """What a claim asks for, or a volume offers."""

    storage_class: str
    mode: str
    access: frozenset[str]
    size: int

    def covers(self, asked: "VolumeSpec") -> bool:
        is_alike = (self.storage_class, self.mode) == (asked.storage_class, asked.mode)
        return is_alike and self.access >= asked.access and self.size >= asked.size


@dataclass(frozen=True, slots=True)
class Claim:
    namespace: str
    name: str
    uid: str
    version: str
    shape: VolumeSpec
    selector: Term
    volume: str
    is_bound: bool
    is_deleted: bool
    selected_node: str


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    version: str
    shape: VolumeSpec
    labels: dict[str, str]
    affinity: Affinity
    claimed_by: tuple[str, str, str] | None
    """A claim's namespace, name and, if it has been given, uid."""
    is_available: bool

    def is_promised_to(self, claim: Claim) -> bool:
        return self.claimed_by in ((claim.namespace, claim.name, claim.uid), (claim.namespace, claim.name, ""))

    def suits(self, claim: Claim) -> bool:
        is_free = self.is_available and not self.claimed_by
        return is_free and self.shape.covers(claim.shape) and all(rule.holds(self.labels) for rule in claim.selector)


@dataclass(frozen=True, slots=True)
class StorageClass:
    waits_for_a_pod: bool
    provisions: Affinity
    """The nodes for which it can make a volume."""


def read_claim(claim: Json) -> Claim:
    metadata, spec = claim["metadata"], claim["spec"]
    selector = spec.get("selector") or {}
    exact = tuple(Rule(key, "In", (value,)) for key, value in (selector.get("matchLabels") or {}).items())
    return Claim(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        shape=_shape(claim, spec["resources"].get("requests")),
        selector=exact + read_rules(selector, "matchExpressions"),
        volume=spec.get("volumeName", ""),
        is_bound=claim["status"].get("phase") == "Bound",
        is_deleted="deletionTimestamp" in metadata,
        selected_node=(metadata.get("annotations") or {}).get(SELECTED_NODE, ""),
    )


def read_volume(volume: Json) -> Volume:
    metadata, spec, claim = volume["metadata"], volume["spec"], volume["spec"].get("claimRef")
    return Volume(
        name=metadata["name"],
        version=metadata["resourceVersion"],
        shape=_shape(volume, spec.get("capacity")),
        labels=metadata.get("labels") or {},
        affinity=read_affinity((spec.get("nodeAffinity") or {}).get("required")),
        claimed_by=(claim.get("namespace", ""), claim.get("name", ""), claim.get("uid", "")) if claim else None,
        is_available=volume["status"].get("phase") == "Available" and "deletionTimestamp" not in metadata,
    )


def read_storage_class(found: Json) -> StorageClass:
    zones = tuple(read_rules(each, "matchLabelExpressions") for each in found.get("allowedTopologies") or ())
    provisions = () if found["provisioner"] == "kubernetes.io/no-provisioner" else zones or ANYWHERE
    return StorageClass(found.get("volumeBindingMode") == "WaitForFirstConsumer", provisions)


def _shape(found: Json, size: Json | None) -> VolumeSpec:
    spec, annotations = found["spec"], found["metadata"].get("annotations") or {}
    storage_class = annotations.get(_OLD_CLASS) or spec.get("storageClassName") or ""
    access = frozenset(spec.get("accessModes") or ())
    return VolumeSpec(storage_class, spec.get("volumeMode", "Filesystem"), access, amounts(size)["storage"])
