"""Clusters and their nodes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import IO

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Lower

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Period, User
from budgets.prepared import prepared
from budgets.tree import Tree
from launchers.formats import MAX_FILE_BYTES, UnreadableFile, read_inventory
from launchers.inventory import Inventory, NodeReport
from scheduling import bulk
from scheduling.models import CapacityRecord, Cluster, Contract, EngineState, FormerSize, Node, Nudge, Outage
from scheduling.nudges import nudge

MAX_NODES = 20_000
MAX_GPUS_PER_NODE = 1024
DOUBTED_FOR = timedelta(hours=1)
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_NODE_NAME = re.compile(r"\S{1,253}")
_MAX_INTEGER = 2**31 - 1


@prepared
def _named(name: str) -> QuerySet[Cluster]:
    return Cluster.objects.select_related("contract").alias(lower=Lower("name")).filter(lower=name)


def find_cluster(name: str) -> Cluster:
    if found := _named(name.strip().lower()):
        return found[0]
    names = ", ".join(Cluster.objects.values_list("name", flat=True))
    known = f"The clusters are {names}." if names else "None has been added yet."
    raise Refusal(f"There is no cluster “{name}”. {known}", field="cluster")


def clusters_in(period: Period) -> QuerySet[Cluster]:
    """Those that a period's figures cover. A closed one gains a cluster only with an adjustment there."""
    if not period.closed_at:
        return Cluster.objects.all()
    known = CapacityRecord.objects.filter(cluster=OuterRef("pk"), at__lte=period.closed_at)
    return Cluster.objects.filter(Exists(known) | Exists(period.budgets.filter(cluster=OuterRef("pk"))))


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


def described(file: IO[bytes] | None, nodes: int | None, gpus_per_node: int) -> Inventory:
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
    name = name.strip()
    if not _CLUSTER_NAME.fullmatch(name):
        raise Refusal("A cluster's name is up to 40 letters, digits, hyphens and underscores.", field="name")
    if Cluster.objects.filter(name__iexact=name).exists():
        raise Refusal(f"There is already a cluster named {name}.", field="name")
    if not any(node.gpus for node in nodes):
        raise Refusal("This inventory has no whole GPUs, so there would be nothing to share.", field="nodes")
    models = Counter(node.gpu_model for node in nodes if node.gpus and node.gpu_model)
    gpu_model = gpu_model.strip() or " / ".join(model for model, _ in models.most_common())
    cluster = Cluster.objects.create(name=name, gpu_model=gpu_model[:100])
    for part in (Contract, EngineState, Nudge):
        part.objects.create(cluster=cluster)
    apply_inventory(cluster, nodes)
    audit.record(actor, "cluster.create", cluster, after={"nodes": len(nodes), "gpus": cluster.gpus})
    return cluster


def apply_inventory(cluster: Cluster, reports: Sequence[NodeReport], *, is_whole: bool = True) -> None:
    """Make the nodes match a report; any that a whole one leaves out are kept as missing. The caller holds the lock."""
    _check(reports)
    nodes = cluster.nodes.all() if is_whole else cluster.nodes.filter(name__in=[each.name for each in reports])
    known = {node.name: node for node in nodes}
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
        _record_capacity(cluster)


def _mark_absent(absent: list[Node], is_doubtful: bool) -> bool:
    """Nodes whose absence is doubtful only count as down for a while."""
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


@transaction.atomic
def set_drain(*, actor: User, node: Node, reason: str | None) -> Node:
    """Drain a node for a reason, or with None return it to service. Its jobs get notice as their protection ends."""
    Access(actor).require_operator()
    if reason is not None and not reason.strip():
        raise Refusal("Say why the node is drained: the people whose jobs must leave will see it.", field="reason")
    node.cluster.lock()
    drain_nodes(node.cluster, [node], (reason or "").strip())
    audit.record(actor, "node.drain" if reason else "node.resume", f"{node} of {node.cluster}", reason=reason or "")
    return node


def drain_nodes(cluster: Cluster, nodes: Sequence[Node], reason: str) -> None:
    """Without a reason they return to service. The caller holds the cluster's lock."""
    for node in nodes:
        node.drain_reason = reason
    Node.objects.filter(pk__in=[node.pk for node in nodes]).update(drain_reason=reason)
    _record_capacity(cluster)


def _check(reports: Sequence[NodeReport]) -> None:
    if not 1 <= len(reports) <= MAX_NODES:
        raise Refusal(f"An inventory has 1 to {MAX_NODES:,} nodes; this one has {len(reports):,}.", field="nodes")
    counts = Counter(report.name for report in reports)
    for report in reports:
        if not (_NODE_NAME.fullmatch(report.name) and report.name.isprintable()):
            raise Refusal(f"{report.name[:60]!r} cannot be the name of a node.", field="nodes")
        if counts[report.name] > 1:
            raise Refusal(f"Node {report.name} is listed twice.", field="nodes")
        for what, amount, most in [
            ("GPUs", report.gpus, MAX_GPUS_PER_NODE),
            ("GPUs in use by others", report.foreign_gpus, report.gpus),
            ("thousandths of a CPU", report.cpu_millis, _MAX_INTEGER),
            ("MiB of memory", report.memory_mib, _MAX_INTEGER),
        ]:
            if not 0 <= (amount or 0) <= most:
                raise Refusal(f"Node {report.name} has {amount} {what}; it can have 0 to {most:,}.", field="nodes")


def _values(report: NodeReport) -> dict[str, object]:
    return {
        "gpus": report.gpus,
        "foreign_gpus": report.foreign_gpus,
        "cpu_millis": report.cpu_millis,
        "memory_mib": report.memory_mib,
        "rack": report.rack[:253],
        "labels": report.labels,
        "taints": list(report.taints),
        "health": report.health.value,
        "health_reason": report.health_reason,
        "absent_since": None,
    }


def _record_capacity(cluster: Cluster) -> None:
    known = list(cluster.nodes.defer("labels", "taints"))
    _record_outages(cluster, [node for node in known if not node.is_available])
    nodes = [node for node in known if node.health != Node.Health.MISSING]
    cluster.gpus = sum(node.gpus for node in nodes)
    cluster.save(update_fields=["gpus"])
    available_gpus = sum(node.gpus - node.foreign_gpus for node in nodes if node.is_available)
    last = cluster.capacity_records.last()
    if last is None or (last.gpus, last.available_gpus) != (cluster.gpus, available_gpus):
        CapacityRecord.objects.create(cluster=cluster, gpus=cluster.gpus, available_gpus=available_gpus)
    nudge([cluster.pk])


def _record_outages(cluster: Cluster, out_of_service: list[Node]) -> None:
    now = clock.now()
    going_on = {each.node_id: each for each in Outage.objects.filter(node__cluster=cluster, ended_at=None)}
    begun = []
    for node in out_of_service:
        reported = Outage.Kind.ABSENCE if node.absent_since else Outage.Kind.UNATTENDED
        kind, reason = Outage.Kind.ATTENDED if node.drain_reason else reported, node.drain_reason or node.health_reason
        if (outage := going_on.pop(node.pk, None)) is None:
            begun.append(Outage(node=node, kind=kind, reason=reason, began_at=now))
        elif kind > outage.kind:
            Outage.objects.filter(pk=outage.pk).update(kind=kind, reason=reason)
    Outage.objects.bulk_create(begun)
    Outage.objects.filter(pk__in=[each.pk for each in going_on.values()]).update(ended_at=now)
