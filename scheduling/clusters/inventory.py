"""Clusters and their nodes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import IO

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Lower

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Period, User
from budgets.tree import Tree
from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from formats.limits import MAX_FILE_BYTES
from launchers.inventory import Inventory, NodeReport
from scheduling import bulk
from scheduling.clusters.announcements import announce
from scheduling.cycle.triggers import trigger_cycle
from scheduling.models import CapacityRecord, Cluster, Contract, CycleTrigger, EngineState, FormerSize, Node, Outage

MAX_NODES = 20_000
MAX_GPUS_PER_NODE = 1024
DOUBTED_FOR = timedelta(hours=1)
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_NODE_NAME = re.compile(r"\S{1,253}")
_MAX_INTEGER = 2**31 - 1


def _named(name: str) -> QuerySet[Cluster]:
    return Cluster.objects.select_related("contract").alias(lower=Lower("name")).filter(lower=name)


def find_cluster(name: str) -> Cluster:
    if found := _named(name.strip().lower()):
        return found[0]
    if renamed := formerly_named(name.strip()):
        return renamed
    names = ", ".join(Cluster.objects.filter(retired_at=None).values_list("name", flat=True))
    known = f"The clusters are {names}." if names else "None has been added yet."
    raise Refusal(f"There is no cluster “{name}”. {known}", field="cluster")


def formerly_named(name: str) -> Cluster | None:
    """The cluster that had this name. An old name works until another cluster is given it."""
    renamed = Cluster.objects.select_related("contract").exclude(former_names=[])
    found = [each for each in renamed if name.lower() in map(str.lower, each.former_names)]
    return found[0] if len(found) == 1 and not _named(name.lower()) else None


def clusters_in(period: Period) -> QuerySet[Cluster]:
    """The clusters that a period's figures cover. A closed period gains one only through an adjustment there."""
    budgets = period.budgets.filter(cluster=OuterRef("pk"))
    if not period.closed_at:
        in_service = Q(retired_at=None) | Q(retired_at__gte=period.starts_at)
        return Cluster.objects.filter(in_service | Exists(budgets.filter(own_gpu_seconds__gt=0)))
    records = CapacityRecord.objects.filter(cluster=OuterRef("pk"))
    at_start = Subquery(records.filter(at__lt=period.starts_at).reverse().values("gpus")[:1])
    since = records.filter(at__gte=period.starts_at, at__lt=period.ends_at)
    return Cluster.objects.alias(at_start=at_start).filter(Q(at_start__gt=0) | Exists(since) | Exists(budgets))


def find_nodes(cluster: Cluster, names: Collection[str]) -> list[Node]:
    known = {node.name: node for node in cluster.nodes.defer("labels", "taints")} if names else {}
    if unknown := set(names) - known.keys():
        near = "".join(f" Did you mean {name}?" for name in get_close_matches(min(unknown)[:253], known, 1))
        raise Refusal(f"{cluster} has no node named {min(unknown)[:253]}.{near}", field="nodes")
    return [known[name] for name in sorted(set(names))]


def identical_nodes(count: int, gpus: int) -> list[NodeReport]:
    """Nodes for a cluster that is described by its size alone."""
    if not 1 <= count <= MAX_NODES:
        raise Refusal(f"A cluster has 1 to {MAX_NODES:,} nodes.", field="nodes")
    return [NodeReport(f"node{number:03}", gpus) for number in range(1, count + 1)]


def inventory_from(file: IO[bytes] | None, nodes: int | None, gpus_per_node: int) -> Inventory:
    """The inventory of a new cluster, from an uploaded file or from its size."""
    if nodes is not None and file is None:
        return Inventory("size", tuple(identical_nodes(nodes, gpus_per_node)))
    if nodes is not None or file is None:
        raise Refusal("Give either an inventory file or a number of nodes.")
    try:
        return read_inventory(file.read(MAX_FILE_BYTES + 1))
    except UnreadableFile as error:
        raise Refusal(f"This file cannot be read: {error}", field="inventory") from None


@transaction.atomic
def create_cluster(*, actor: User | None, name: str, nodes: Sequence[NodeReport], gpu_model: str = "") -> Cluster:
    """The actor is None for whoever runs a command on the server itself."""
    tree = Tree.locked()
    if actor:
        Access(actor, tree).require_operator()
    name = _free_name(name)
    if not any(node.gpus for node in nodes):
        raise Refusal("This inventory has no whole GPUs, so there would be nothing to share.", field="nodes")
    models = Counter(node.gpu_model for node in nodes if node.gpus and node.gpu_model)
    gpu_model = gpu_model.strip() or " / ".join(model for model, _ in models.most_common())
    cluster = Cluster.objects.create(name=name, gpu_model=gpu_model[:100])
    for part in (Contract, EngineState, CycleTrigger):
        part.objects.create(cluster=cluster)
    apply_inventory(cluster, nodes)
    audit.record(actor, "cluster.create", cluster, after={"nodes": len(nodes), "gpus": cluster.gpus})
    return cluster


@transaction.atomic
def change_cluster(*, actor: User, cluster: Cluster, name: str | None = None, gpu_model: str | None = None) -> Cluster:
    """None keeps a value. The launcher, tokens, budgets and jobs refer to the cluster by id, and are unaffected."""
    Access(actor, Tree.locked()).require_operator()
    cluster.lock()
    before = {"name": cluster.name, "gpu_model": cluster.gpu_model}
    if name is not None and name.strip() != cluster.name:
        name = _free_name(name, cluster)
        cluster.former_names, cluster.name = list(dict.fromkeys([*cluster.former_names, cluster.name])), name
    if gpu_model is not None:
        cluster.gpu_model = gpu_model.strip()
    if (after := {"name": cluster.name, "gpu_model": cluster.gpu_model}) != before:
        cluster.save(update_fields=["name", "former_names", "gpu_model"])
        audit.record(actor, "cluster.change", cluster, before=before, after=after)
    if cluster.name != before["name"]:
        title = f"{actor} renamed the cluster {before['name']} to {cluster}"
        announce(cluster, title, "Links and job files with the old name go on working.", actor=actor, subject="name")
    return cluster


def _free_name(name: str, holder: Cluster | None = None) -> str:
    name = name.strip()
    if not _CLUSTER_NAME.fullmatch(name):
        raise Refusal("A cluster's name is up to 40 letters, digits, hyphens and underscores.", field="name")
    if taken := next((each for each in _named(name.lower()) if each != holder), None):
        hint = " It is retired: rename it, or bring it back." if taken.retired_at else ""
        raise Refusal(f"There is already a cluster named {name}.{hint}", field="name")
    return name


def withdraw_nodes(cluster: Cluster) -> None:
    """Take a retired cluster's nodes out of service. The caller holds its lock."""
    why = {"health_reason": "The cluster has been retired.", "absent_since": cluster.retired_at}
    cluster.nodes.exclude(health=Node.Health.MISSING).update(health=Node.Health.MISSING, **why)
    record_capacity(cluster)


def reinstate_nodes(cluster: Cluster) -> None:
    """Restore the nodes that retirement withdrew, as healthy until a launcher reports. The caller holds the lock."""
    withdrawn = cluster.nodes.filter(absent_since=cluster.retired_at)
    withdrawn.update(health=Node.Health.HEALTHY, health_reason="", absent_since=None)
    record_capacity(cluster)


def apply_inventory(
    cluster: Cluster, reports: Sequence[NodeReport], *, is_whole: bool = True, set_aside: Collection[str] = ()
) -> None:
    """Make the nodes match a report. The caller holds the lock.

    Nodes that a whole report leaves out are kept as missing, except those in `set_aside`, which stay as they are.
    """
    cluster.require_in_service()
    _check(reports)
    nodes = cluster.nodes.all() if is_whole else cluster.nodes.filter(name__in=[each.name for each in reports])
    known = {node.name: node for node in nodes if node.name not in set_aside}
    count, new, changed, resized = len(known), [], {}, []
    for report in reports:
        values = _values(report)
        if (node := known.pop(report.name, None)) is None:
            new.append(Node(cluster=cluster, name=report.name, **values))
        elif news := {field: value for field, value in values.items() if getattr(node, field) != value}:
            changed[node.pk] = news
            if "gpus" in news:
                resized.append(FormerSize(node=node, gpus=node.gpus))
    Node.objects.bulk_create(new)
    FormerSize.objects.bulk_create(resized)
    bulk.update(Node, changed)
    absent = [node for node in known.values() if node.health != Node.Health.MISSING]
    # If most nodes vanish at once, the listing is more likely cut short. One with only new names replaces the old.
    is_doubtful = len(absent) > len(reports) and len(known) < count
    if _mark_absent(absent, is_doubtful) or new or changed:
        record_capacity(cluster)


def _mark_absent(absent: list[Node], is_doubtful: bool) -> bool:
    """Mark nodes as missing. If the listing may be cut short, they first count as down for `DOUBTED_FOR`."""
    now = clock.now()
    if is_doubtful:
        missing = [node.pk for node in absent if node.absent_since and now - node.absent_since >= DOUBTED_FOR]
        down = [node.pk for node in absent if not node.absent_since]
    else:
        missing, down = [node.pk for node in absent], []
    why = {"health_reason": "Not in the latest inventory.", "absent_since": now}
    Node.objects.filter(pk__in=missing).update(health=Node.Health.MISSING, **why)
    Node.objects.filter(pk__in=down).update(health=Node.Health.DOWN, **why)
    return bool(missing or down)


def _check(reports: Sequence[NodeReport]) -> None:
    if not 1 <= len(reports) <= MAX_NODES:
        raise Refusal(f"An inventory has 1 to {MAX_NODES:,} nodes; this one has {len(reports):,}.", field="nodes")
    if faults := faults_of(reports):
        raise Refusal(next(iter(faults.values())), field="nodes")


def faults_of(reports: Sequence[NodeReport]) -> dict[str, str]:
    """By name, why a node's report cannot be applied."""
    counts = Counter(report.name for report in reports)
    return {report.name: fault for report in reports if (fault := _fault_of(report, counts[report.name]))}


def _fault_of(report: NodeReport, times_listed: int) -> str:
    if not (_NODE_NAME.fullmatch(report.name) and report.name.isprintable()):
        return f"{report.name[:60]!r} cannot be the name of a node."
    if times_listed > 1:
        return f"Node {report.name} is listed twice."
    for what, amount, most in [
        ("GPUs", report.gpus, MAX_GPUS_PER_NODE),
        ("GPUs in use by others", report.foreign_gpus, report.gpus),
        ("thousandths of a CPU", report.cpu_millis, _MAX_INTEGER),
        ("MiB of memory", report.memory_mib, _MAX_INTEGER),
        ("thousandths of a CPU in use by others", report.foreign_cpu_millis, _MAX_INTEGER),
        ("MiB of memory in use by others", report.foreign_memory_mib, _MAX_INTEGER),
    ]:
        if not 0 <= (amount or 0) <= most:
            return f"Node {report.name} has {amount} {what}; it can have 0 to {most:,}."
    return ""


def _values(report: NodeReport) -> dict[str, object]:
    return {
        "gpus": report.gpus,
        "foreign_gpus": report.foreign_gpus,
        "gpu_parts": report.gpu_parts,
        "cpu_millis": report.cpu_millis,
        "memory_mib": report.memory_mib,
        "foreign_cpu_millis": report.foreign_cpu_millis,
        "foreign_memory_mib": report.foreign_memory_mib,
        "rack": report.rack[:253],
        "labels": report.labels,
        "taints": list(report.taints),
        "health": report.health.value,
        "health_reason": report.health_reason,
        "absent_since": None,
    }


def record_capacity(cluster: Cluster) -> None:
    known = list(cluster.nodes.defer("labels", "taints"))
    _record_outages(cluster, [node for node in known if not node.is_available])
    nodes = [node for node in known if node.health != Node.Health.MISSING]
    cluster.gpus = sum(node.gpus for node in nodes)
    cluster.save(update_fields=["gpus"])
    available_gpus = sum(node.gpus - node.foreign_gpus for node in nodes if node.is_available)
    last = cluster.capacity_records.last()
    if last is None or (last.gpus, last.available_gpus) != (cluster.gpus, available_gpus):
        CapacityRecord.objects.create(cluster=cluster, gpus=cluster.gpus, available_gpus=available_gpus)
    trigger_cycle([cluster.pk])


def _record_outages(cluster: Cluster, out_of_service: list[Node]) -> None:
    now = clock.now()
    going_on = {each.node_id: each for each in Outage.objects.filter(node__cluster=cluster, ended_at=None)}
    begun = []
    for node in out_of_service:
        reported = Outage.Kind.ABSENCE if node.absent_since else Outage.Kind.UNATTENDED
        kind, reason = Outage.Kind.ATTENDED if node.drain_reason else reported, node.drain_reason or node.health_reason
        if (outage := going_on.pop(node.pk, None)) is None:
            begun.append(Outage(node=node, kind=kind, reason=reason, began_at=now))
        elif kind > outage.kind or (node.drain_reason and reason != outage.reason):
            Outage.objects.filter(pk=outage.pk).update(kind=kind, reason=reason)
    Outage.objects.bulk_create(begun)
    Outage.objects.filter(pk__in=[each.pk for each in going_on.values()]).update(ended_at=now)
