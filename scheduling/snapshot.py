"""Reading a cluster from the database into the engine's records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import cast

from django.db.models import F, Max

from budgets import clock
from budgets.models import Budget, Phase
from budgets.periods import period_at
from budgets.standing_in import StandIn
from budgets.tree import Tree
from scheduling import charges, engine
from scheduling.contracts import Contracts
from scheduling.models import Attempt, Cluster, Contract, EngineState, Job, Node, NodeTest, Window
from scheduling.occurrences import windows_during

# Older entitlement has decayed to nothing.
ENTITLEMENT_HISTORY = timedelta(days=45)
# Beyond the longest protection: a promise may lie one protection ahead, and begin another.
WINDOW_MARGIN = timedelta(days=2)
_ONLY_FOR_THE_LAUNCHER = ("image", "command", "environment", "mounts")
_FOR_THE_ENGINE = (
    *("pk", "project_id", "owner_id", "job_class", "replicas", "gpus_per_replica", "one_per_node", "min_runtime_s"),
    *("protection_grant_id", "submitted_at", "queued_at", "priority", "resumable", "cpu_millis", "memory_mib"),
    *("labels", "tolerations"),
)


@dataclass(frozen=True)
class ClusterState:
    now: datetime
    snapshot: engine.Snapshot
    engine: engine.Engine
    live: dict[int, Attempt]
    """The attempts that hold GPUs, by job."""
    newly_ended: list[Attempt]
    tests: list[NodeTest]
    """Those that have not ended. To the engine their GPUs are used by others."""


def load(cluster: Cluster) -> ClusterState:
    """The engine as it stands now. Nothing is written; a caller that will write holds the cluster's lock."""
    now = clock.now()
    tree = Tree.load()
    contracts = Contracts(cluster, tree)
    memory = EngineState.objects.values_list("memory", flat=True).get(cluster=cluster)
    unscored = list(
        cluster.attempts.filter(is_scored=False)
        .select_related("job")
        .defer("log", *(f"job__{field}" for field in _ONLY_FOR_THE_LAUNCHER))
    )
    live = {attempt.job_id: attempt for attempt in unscored if not attempt.ended_at}
    # Rows stand in for jobs, since building thousands of models would take half of the cycle.
    queued = cast(Iterable[Job], cluster.queued_jobs().order_by("pk").values_list(*_FOR_THE_ENGINE, named=True))
    tests = {test.job_id: test for test in NodeTest.objects.filter(node__cluster=cluster, job__ended_at=None)}
    tested = {live[job_id].nodes[0]: live[job_id].job.gpus for job_id in tests.keys() & live.keys()}
    unseen = live.keys() | tests.keys()
    snapshot = engine.Snapshot(
        now=clock.epoch_s(now),
        nodes=nodes_of(cluster, tested),
        accounts=accounts_of(cluster, tree, now),
        queued=[job_record(job, contracts.of(job.project_id)) for job in queued if job.pk not in unseen],
        attempts=[_attempt_record(attempt, contracts.base, now) for pk, attempt in live.items() if pk not in tests],
        windows=window_records(windows_during(cluster, now, window_horizon(cluster, now, contracts))),
    )
    ended = [attempt for attempt in unscored if attempt.ended_at]
    state = ClusterState(now, snapshot, engine.Engine(snapshot, memory), live, ended, list(tests.values()))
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
            if standing_in := stand_in.gpu_seconds.get(account.pk):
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


def job_record(job: Job, contract: Contract, attempt: Attempt | None = None) -> engine.Job:
    """A job under the terms that its attempt was given, or else under those that the contract gives now."""
    if attempt:
        protection_s, notice_s = attempt.protection_s, attempt.notice_s
    else:
        longest_s = job.min_runtime_s if job.protection_grant_id else contract.longest_protection_of(job.job_class)
        protection_s = min(job.min_runtime_s, longest_s)
        notice_s = contract.free_notice_s if job.job_class == Job.Class.FREE else contract.notice_s
    return engine.Job(
        id=job.pk or 0,
        project=job.project_id,
        owner=job.owner_id,
        job_class=engine.JobClass(job.job_class),
        replicas=job.replicas,
        gpus_per_replica=job.gpus_per_replica,
        min_runtime_s=protection_s,
        notice_s=notice_s,
        submitted_at=clock.epoch_s(job.submitted_at),
        queued_at=clock.epoch_s(attempt.queued_at if attempt else job.queued_at or job.submitted_at),
        priority=job.priority,
        resumable=job.resumable,
        cpu_millis=job.cpu_millis,
        memory_mib=job.memory_mib,
        labels=job.labels,
        tolerations=frozenset(job.tolerations),
        one_per_node=job.one_per_node,
    )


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


def _attempt_record(attempt: Attempt, contract: Contract, now: datetime) -> engine.Attempt:
    # Protection counts from the real start, so until that is confirmed all of it lies ahead.
    started_s = clock.epoch_s(attempt.charged_from or attempt.started_at or now)
    until = attempt.protected_until
    return engine.Attempt(
        job=job_record(attempt.job, contract, attempt),
        nodes=tuple(attempt.nodes),
        started_at=started_s,
        protected_until=clock.epoch_s(until) if until else started_s + attempt.protection_s,
        leave_by=clock.epoch_s(attempt.leave_by) if attempt.leave_by else None,
        checkpointed_at=clock.epoch_s(attempt.checkpointed_at) if attempt.checkpointed_at else None,
    )
