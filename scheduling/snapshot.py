"""Reading a cluster from the database into the engine's records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import F, Max, Q

from budgets import clock
from budgets.models import Budget, Phase
from budgets.periods import period_at
from budgets.standing_in import StandIn
from budgets.tree import Tree
from scheduling import charges, engine, job_records
from scheduling.contracts import Contracts
from scheduling.job_records import ONLY_FOR_THE_LAUNCHER
from scheduling.models import Attempt, Cluster, EngineState, Node, NodeTest, Window
from scheduling.occurrences import windows_during

# Older entitlement has decayed to nothing.
ENTITLEMENT_HISTORY = timedelta(days=45)
# Beyond the longest protection: a promise may lie one protection ahead, and begin another.
WINDOW_MARGIN = timedelta(days=2)


@dataclass(frozen=True)
class ClusterState:
    now: datetime
    snapshot: engine.Snapshot
    engine: engine.Engine
    watched: dict[int, Attempt]
    """By job, the attempts that are leaving or test a node."""
    newly_ended: list[Attempt]
    tests: list[NodeTest]
    """Those that have not ended. To the engine their GPUs are used by others."""


def load(cluster: Cluster) -> ClusterState:
    """The engine as it stands now. Nothing is written; a caller that will write holds the cluster's lock."""
    now = clock.now()
    tree = Tree.load()
    contracts = Contracts(cluster, tree)
    memory = EngineState.objects.values_list("memory", flat=True).get(cluster=cluster)
    tests = {test.job_id: test for test in NodeTest.objects.filter(node__cluster=cluster, job__ended_at=None)}
    running = job_records.running(cluster, contracts.base, now)
    of_note = Q(ended_at__isnull=False) | Q(leave_by__isnull=False) | Q(job__in=list(tests))
    noted = list(cluster.attempts.filter(of_note, is_scored=False).select_related("job").defer(*ONLY_FOR_THE_LAUNCHER))
    watched = {attempt.job_id: attempt for attempt in noted if not attempt.ended_at}
    tested = {each.nodes[0]: each.job.gpus for each in running if each.job.id in tests}
    unseen = {each.job.id for each in running} | tests.keys()
    snapshot = engine.Snapshot(
        now=clock.epoch_s(now),
        nodes=nodes_of(cluster, tested),
        accounts=accounts_of(cluster, tree, now),
        queued=[job for job in job_records.queued(cluster, tree, contracts) if job.id not in unseen],
        attempts=[each for each in running if each.job.id not in tests],
        windows=window_records(windows_during(cluster, now, window_horizon(cluster, now, contracts))),
    )
    ended = [attempt for attempt in noted if attempt.ended_at]
    state = ClusterState(now, snapshot, engine.Engine(snapshot, memory), watched, ended, list(tests.values()))
    for attempt in state.newly_ended:
        if attempt.charged_from and (until := attempt.refunded_from or attempt.charged_until):
            job = attempt.job
            state.engine.record_use(job.project_id, job.gpus, clock.epoch_s(attempt.charged_from), clock.epoch_s(until))
    return state


def nodes_of(cluster: Cluster, tested_gpus: Mapping[str, int] | None = None) -> list[engine.Node]:
    tested_gpus = tested_gpus or {}
    return [
        engine.Node(
            name=node.name,
            gpus=0 if node.health == Node.Health.MISSING else node.gpus,
            draining=not node.is_available,
            foreign_gpus=0
            if node.health == Node.Health.MISSING
            else min(node.gpus, node.foreign_gpus + tested_gpus.get(node.name, 0)),
            cpu_millis=node.cpu_millis,
            memory_mib=node.memory_mib,
            labels=node.labels,
            taints=frozenset(node.taints),
            rack=node.rack,
        )
        for node in cluster.nodes.all()
    ]


def accounts_of(cluster: Cluster, tree: Tree, now: datetime) -> list[engine.Account]:
    if not tree.accounts:
        return [engine.Account(0, None, "lab")]
    period = period_at(now)
    rows = Budget.objects.filter(cluster=cluster, period=period)
    balances = rows.values_list("account", F("own_gpu_seconds") - F("charged_gpu_seconds"), "cap_gpus")
    budgets = {account_id: (balance, cap_gpus) for account_id, balance, cap_gpus in balances}
    accruing = charges.accruing(period.starts_at, now, cluster)
    phases = defaultdict(list)
    recent = Phase.objects.filter(budget__cluster=cluster, ends_s__gt=clock.epoch_s(now - ENTITLEMENT_HISTORY))
    spans = recent.order_by("pk").values_list("budget__account", "starts_s", "ends_s", "gpu_seconds")
    for account_id, starts_s, ends_s, gpu_seconds in spans:
        phases[account_id].append(engine.Phase(starts_s, ends_s, gpu_seconds / (ends_s - starts_s)))
    stand_in = StandIn.of(cluster, period)
    records = []
    for account in tree.subtree(tree.root):
        balance, cap_gpus = budgets.get(account.pk, (0, None))
        if stand_in:
            cap_gpus = stand_in.caps.get(account.pk) if cap_gpus is None else cap_gpus
            if standing_in := stand_in.gpu_seconds.get(account.pk, 0):
                balance += standing_in
                edges = clock.epoch_s(period.starts_at), clock.epoch_s(period.ends_at)
                phases[account.pk].append(engine.Phase(*edges, standing_in / period.length_s))
        records.append(
            engine.Account(
                id=account.pk,
                parent=account.parent_id,
                name=str(account),
                phases=tuple(phases[account.pk]),
                remaining_gpu_seconds=balance - accruing[account.pk] if account.is_project else None,
                policy=engine.SpentPolicy(tree.spent_policy(account)),
                cap_gpus=cap_gpus,
            )
        )
    return records


def window_horizon(cluster: Cluster, now: datetime, contracts: Contracts | None = None) -> datetime:
    granted_s = cluster.protection_grants.aggregate(longest=Max("protection_s", default=0))["longest"]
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
