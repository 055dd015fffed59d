"""One Kubernetes Node object."""

import re

from formats.fields import Fields, mapping, mappings, scalar
from formats.inventory_builder import NodeReading, check_count
from formats.kubernetes.gpus import advertised_gpus, gpu_model
from formats.kubernetes.quantities import quantity
from formats.limits import MAX_GPUS_PER_NODE
from formats.text import printable
from launchers.inventory import Health, NodeReport

RACK_LABEL = re.compile(r"(?:.*[/.])?rack(?:[-_]?(?:id|name))?", re.IGNORECASE)
# These tell of the node's health, not of who may use it.
HEALTH_TAINTS = {
    "node.kubernetes.io/not-ready": Health.DOWN,
    "node.kubernetes.io/unreachable": Health.DOWN,
    "node.kubernetes.io/out-of-service": Health.DOWN,
    "node.kubernetes.io/unschedulable": Health.DRAINING,
}


def read_node(node: Fields) -> NodeReading:
    metadata, status = mapping(node, "metadata"), mapping(node, "status")
    raw_labels = mapping(metadata, "labels")
    labels = {printable(key): scalar(raw_labels, key) for key in raw_labels}
    capacity = mapping(status, "capacity") or mapping(status, "allocatable")
    allocatable = {**capacity, **mapping(status, "allocatable")}
    taints = _repelling_taints(mapping(node, "spec"))
    health, reason = _health(node, taints)

    offer = advertised_gpus(allocatable | dict(capacity), labels, mapping(metadata, "annotations"))
    usable = offer.gpus(allocatable)
    check_count(usable, "GPUs", MAX_GPUS_PER_NODE)
    gpus, warnings = max(offer.gpus(capacity), usable), offer.warnings
    if health is Health.HEALTHY and usable < gpus:
        # The device plugin withdraws a GPU that has failed, and work placed on it would never start.
        if usable:
            warnings.append(f"only {usable} of {gpus} GPUs are allocatable; the others are not counted")
            gpus = usable
        else:
            health, reason = Health.DOWN, "none of its GPUs is allocatable"
    if capacity and ready_condition(node) is None:
        warnings.append("there is no Ready condition, so the node is taken to be ready")

    cpus, memory_bytes = quantity(allocatable, "cpu"), quantity(allocatable, "memory")
    report = NodeReport(
        name=scalar(metadata, "name"),
        gpus=gpus,
        gpu_model=gpu_model(labels),
        cpu_millis=None if cpus is None else int(cpus * 1000),
        memory_mib=None if memory_bytes is None else memory_bytes // 2**20,
        health=health,
        health_reason=reason,
        rack=next((value for key, value in labels.items() if RACK_LABEL.fullmatch(key)), ""),
        labels=labels,
        taints=tuple(key for key in taints if key not in HEALTH_TAINTS),
        gpu_parts=offer.parts,
    )
    return NodeReading(report, tuple(warnings))


def ready_condition(node: Fields) -> Fields | None:
    conditions = mappings(mapping(node, "status"), "conditions")
    return next((condition for condition in conditions if scalar(condition, "type") == "Ready"), None)


def has_reported(node: Fields) -> bool:
    status = mapping(node, "status")
    return bool(mapping(status, "capacity") or mapping(status, "allocatable"))


def _repelling_taints(spec: Fields) -> list[str]:
    keys = (scalar(taint, "key") for taint in mappings(spec, "taints") if scalar(taint, "effect") != "PreferNoSchedule")
    return list(dict.fromkeys(filter(None, keys)))


def _health(node: Fields, taints: list[str]) -> tuple[Health, str]:
    ready = ready_condition(node)
    if ready and scalar(ready, "status").lower() != "true":
        return Health.DOWN, scalar(ready, "message") or scalar(ready, "reason") or "not ready"
    if not has_reported(node):
        return Health.DOWN, "the kubelet has not reported yet"
    tainted = {HEALTH_TAINTS[key]: key for key in taints if key in HEALTH_TAINTS}
    if Health.DOWN in tainted:
        return Health.DOWN, f"tainted {tainted[Health.DOWN]}"
    if tainted or scalar(mapping(node, "spec"), "unschedulable").lower() == "true":
        return Health.DRAINING, "cordoned"
    return Health.HEALTHY, ""
