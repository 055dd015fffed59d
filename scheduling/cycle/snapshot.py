"""Reading a cluster from the database into the engine's records."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, OuterRef, Q, QuerySet, Subquery

from budgets import clock
from budgets.models import Phase
from budgets.tree import Tree
from scheduling import bulk, engine
from scheduling.clusters.contracts import Contracts
from scheduling.clusters.window_occurrences import windows_during
from scheduling.cycle import job_cache
from scheduling.cycle.account_records import AccountRecords
from scheduling.cycle.job_cache import LARGE_COLUMNS
from scheduling.models import Attempt, Cluster, EngineState, Job, Node, NodeTest, ProtectionGrant, SetAside, Window

# Older entitlement has decayed to nothing.
ENTITLEMENT_HISTORY = timedelta(days=45)
WINDOW_MARGIN = timedelta(days=2)


@dataclass(frozen=True)
class ClusterState:
    now: datetime
    snapshot: engine.Snapshot
    engine: engine.Engine
    watched: dict[int, Attempt]
    """By job, the attempts that are leaving or test a node."""
    newly_ended: list[int]
    """The attempts whose use the stored memory does not include yet."""
    tests: list[NodeTest]
    """The node tests that have not ended. Their GPUs count as foreign."""


def load(cluster: Cluster, *, previous: engine.Engine | None = None, without: Collection[int] = ()) -> ClusterState:
    """Build the cluster's engine from the database. A caller that will write holds the cluster's lock.

    The `previous` engine's queue index is reused, and that engine is invalid afterwards. Jobs that are set aside or
    in `without` are left out, and the GPUs of those that run count as foreign.
    """
    now = clock.now()
    tree = Tree.load()
    contracts = Contracts(cluster, tree)
    memory = EngineState.objects.values_list("memory", flat=True).get(cluster=cluster)
    left_out = frozenset([*without, *(job for job, until in _set_aside_on(cluster.pk) if until > now)])
    tests = {test.job_id: test for test in _tests_on(cluster.pk) if test.job_id not in left_out}
    running = job_cache.running(cluster, contracts.base, now, left_out)
    watched = {attempt.job_id: attempt for attempt in _watched_on(cluster.pk) if attempt.job_id not in left_out}
    placed = {each.job.id for each in running} | tests.keys()
    snapshot = engine.Snapshot(
        now=clock.epoch_s(now),
        nodes=nodes_of(cluster, _gpus_held_by(cluster, left_out | tests.keys())),
        accounts=accounts_of(cluster, tree, now),
        queued=[job for job in job_cache.queued(cluster, tree, contracts, left_out) if job.id not in placed],
        attempts=[each for each in running if each.job.id not in tests],
        windows=window_records(windows_during(cluster, now, window_horizon(cluster, now, contracts))),
    )
    built, ended = engine.Engine(snapshot, memory), _newly_ended_on(cluster.pk)
    for _, project_id, gpus, from_s, until_s, refunded_from_s in ended:
        if from_s and (until_s := refunded_from_s or until_s):
            built.record_use(project_id, gpus, from_s, until_s)
    return ClusterState(now, snapshot, built, watched, [row[0] for row in ended], list(tests.values()))


def _gpus_held_by(cluster: Cluster, job_ids: Collection[int]) -> Counter[str]:
    held = Counter[str]()
    live = Attempt.objects.filter(cluster=cluster, is_scored=False, ended_at=None)
    for job_id, nodes, gpus in live.values_list("job", "nodes", "job__gpus_per_replica") if job_ids else ():
        for name in nodes if job_id in job_ids else ():
            held[name] += gpus
    return held


def nodes_of(cluster: Cluster, left_out_gpus: Mapping[str, int] | None = None) -> list[engine.Node]:
    """`left_out_gpus` are held, on each node, by jobs that the engine is not told of."""
    left_out_gpus = left_out_gpus or {}
    return [
        engine.Node(
            name=node.name,
            gpus=0 if node.health == Node.Health.MISSING else node.gpus,
            draining=not node.is_available,
            foreign_gpus=0
            if node.health == Node.Health.MISSING
            else min(node.gpus, node.foreign_gpus + left_out_gpus.get(node.name, 0)),
            cpu_millis=node.cpu_millis,
            memory_mib=node.memory_mib,
            labels=node.labels,
            taints=frozenset(node.taints),
            rack=node.rack,
        )
        for node in Node.objects.filter(cluster=cluster)
    ]


def accounts_of(cluster: Cluster, tree: Tree, now: datetime) -> list[engine.Account]:
    if not tree.accounts:
        return [engine.Account(0, None, "lab")]
    phases = defaultdict(list)
    spans = _phases_since(cluster.pk, clock.epoch_s(now - ENTITLEMENT_HISTORY))
    for account_id, starts_s, ends_s, gpu_seconds in spans:
        phases[account_id].append(engine.Phase(starts_s, ends_s, gpu_seconds / (ends_s - starts_s)))
    records = AccountRecords(cluster, tree, now)
    return [records.of(account, phases[account.pk]) for account in tree.subtree(tree.root)]


def window_horizon(cluster: Cluster, now: datetime, contracts: Contracts | None = None) -> datetime:
    """How far ahead windows matter: a promised start may be one protection away, and begin another."""
    granted_s = max(ProtectionGrant.objects.filter(cluster=cluster).values_list("protection_s", flat=True), default=0)
    return (
        now
        + 2 * timedelta(seconds=max(granted_s, (contracts or Contracts(cluster)).longest_protection_s))
        + WINDOW_MARGIN
    )


def window_records(occurrences: Iterable[tuple[Window, datetime, datetime]]) -> list[engine.Window]:
    return [
        engine.Window(
            id=window.pk or 0,
            name=window.name,
            kind=engine.WindowKind(window.kind),
            starts_at=clock.epoch_s(opens),
            ends_at=clock.epoch_s(closes),
            gpus=window.gpus,
            owner=window.owner_id,
            nodes=tuple(window.nodes),
        )
        for window, opens, closes in occurrences
    ]


def _set_aside_on(cluster_id: int) -> QuerySet[SetAside, Any]:
    return SetAside.objects.filter(cluster=cluster_id, job__ended_at=None).values_list("job", "until")


def _tests_on(cluster_id: int) -> QuerySet[NodeTest]:
    # With a join, PostgreSQL may begin with every unfinished job.
    ended_at = Subquery(Job.objects.filter(pk=OuterRef("job")).values("ended_at"))
    return NodeTest.objects.alias(ended_at=ended_at).filter(node__cluster=cluster_id, ended_at=None)


def _watched_on(cluster_id: int) -> QuerySet[Attempt]:
    of_note = Q(leave_by__isnull=False) | Q(job__node_test__isnull=False)
    attempts = Attempt.objects.filter(of_note, cluster=cluster_id, is_scored=False, ended_at=None)
    return attempts.select_related("job").defer(*LARGE_COLUMNS)


def _newly_ended_on(cluster_id: int) -> QuerySet[Attempt, Any]:
    ended = Attempt.objects.filter(cluster=cluster_id, is_scored=False).exclude(ended_at=None)
    times = map(bulk.epoch_s_of, ("charged_from", "charged_until", "refunded_from"))
    return ended.values_list("pk", "job__project", F("job__replicas") * F("job__gpus_per_replica"), *times)


def _phases_since(cluster_id: int, since_s: int) -> QuerySet[Phase, Any]:
    phases = Phase.objects.filter(budget__cluster=cluster_id, ends_s__gt=since_s).order_by("pk")
    return phases.values_list("budget__account", "starts_s", "ends_s", "gpu_seconds")
