"""Reading a cluster from the database into the engine's records."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Max, OuterRef, Q, QuerySet, Subquery

from budgets import clock
from budgets.tree import Tree
from budgets.units import HOUR_S
from scheduling import bulk, engine
from scheduling.clusters.contracts import Contracts
from scheduling.clusters.window_occurrences import windows_during
from scheduling.cycle.account_records import AccountRecords
from scheduling.cycle.change_log import Changes
from scheduling.cycle.job_records import LARGE_COLUMNS, JobRecords, live_attempts
from scheduling.engine import Decision, Reason, Snapshot
from scheduling.models import (
    Attempt,
    Cluster,
    EngineState,
    Job,
    Node,
    NodeTest,
    SetAside,
    Window,
    gpus_by_node,
    gpus_of,
)

WINDOW_MARGIN = timedelta(days=2)
_BEFORE_THE_LAB_IS_FOUNDED = (engine.Account(0, None, "lab"),)


class ClusterState:
    """A cluster's engine, and what a cycle needs beside it. A caller that will write holds the cluster's lock.

    Jobs that are set aside or in `without` are left out, as are node tests. Their GPUs count as foreign.
    """

    now: datetime
    engine: engine.Engine
    jobs: JobRecords
    """As they were read. The engine's decisions do not change them."""
    stored: EngineState
    watched: dict[int, Attempt]
    """By job, the attempts that are leaving or test a node."""
    newly_ended: list[int]
    """The attempts whose use the stored memory does not include yet."""
    tests: list[NodeTest]
    """The node tests that have not ended."""

    def __init__(self, cluster: Cluster, *, without: Collection[int] = (), protection_s: int = 0) -> None:
        """Windows are read far enough ahead for the cluster's jobs, and for a new one with `protection_s`."""
        self._cluster, self._without, self._protection_s = cluster, frozenset(without), protection_s
        self._decided: set[int] = set()
        self._is_queue_withheld = False
        self._begin()
        self._read_setup()
        self.jobs = JobRecords(cluster, self._contracts, self.now, self._left_out)
        self._build_engine()
        self._read_watched()
        self._score_newly_ended()

    @property
    def now_s(self) -> int:
        return clock.epoch_s(self.now)

    @property
    def snapshot(self) -> Snapshot:
        return self.engine.snapshot()

    @property
    def size(self) -> int:
        return len(self.jobs.queued) + len(self.jobs.attempts) + len(self._tree.accounts)

    def catch_up(self, cluster: Cluster, changes: Changes) -> None:
        """Become what a new state would be. A change to the setup takes a new engine, but keeps the jobs' records."""
        self._cluster, before, left_out = cluster, self.now, self._left_out
        self._begin()
        may_run = changes.attempts | (self.jobs.unconfirmed if self.now != before else set())
        changed, self._decided = changes.jobs | may_run | self._decided, set()
        has_expired = not before <= self.now < self._valid_until
        if is_outdated := changes.has_setup_changed or has_expired or bool(changed & left_out):
            self._read_setup()
        if not is_outdated or self._contracts.has_terms_of(self.jobs.contracts):
            moved = set(left_out ^ self._left_out)
            self.jobs.reread(changed | moved, may_run | moved, self.now, self._left_out)
        else:
            self.jobs = JobRecords(cluster, self._contracts, self.now, self._left_out)
        if is_outdated or self._horizon != self._window_horizon():
            self._build_engine()
        else:
            self._update_engine(changed)
        self._read_watched()
        self.newly_ended = []
        if changes.attempts:
            self._score_newly_ended()

    def decide(self) -> list[Decision]:
        """The engine takes its decisions as carried out, so the next cycle reads what has become of those jobs."""
        decisions = self.engine.decide(self.now_s)
        self._decided.update(decision.job for decision in decisions)
        return decisions

    def pause(self, reason: Reason) -> None:
        """Keep all waiting jobs from the engine until it is built again, as it is when the cluster is resumed."""
        self.engine.void_promises(reason)
        if not self._is_queue_withheld:
            self._is_queue_withheld = True
            for job_id in self.jobs.queued:
                self.engine.withdraw(job_id)

    def _begin(self) -> None:
        self.now, self.stored = clock.now(), EngineState.objects.get(cluster=self._cluster)

    def _read_setup(self) -> None:
        self._tree = Tree.load()
        self._contracts = Contracts(self._cluster, self._tree)
        set_aside = dict(_set_aside_on(self._cluster.pk, self.now))
        self._unwatched = self._without.union(set_aside)
        self.tests = [test for test in _tests_on(self._cluster.pk) if test.job_id not in self._unwatched]
        self._left_out = self._unwatched.union(test.job_id for test in self.tests)
        self._set_aside_until = list(set_aside.values())

    def _build_engine(self) -> None:
        cluster, now = self._cluster, self.now
        self._accounts = AccountRecords(cluster, self._tree, now) if self._tree.accounts else None
        self._valid_until = min([self._accounts.period.ends_at if self._accounts else now, *self._set_aside_until])
        self._horizon, self._is_queue_withheld = self._window_horizon(), False
        snapshot = Snapshot(
            now=self.now_s,
            nodes=nodes_of(cluster, _gpus_held_by(cluster, self._left_out)),
            accounts=self._accounts.all() if self._accounts else _BEFORE_THE_LAB_IS_FOUNDED,
            queued=list(self.jobs.queued.values()),
            attempts=list(self.jobs.attempts.values()),
            windows=window_records(windows_during(cluster, now, self._horizon)),
        )
        self.engine = engine.Engine(snapshot, self.stored.memory)

    def _update_engine(self, job_ids: Collection[int]) -> None:
        """Metering and running jobs change what is left of budgets all the time, so that is always read."""
        assert self._accounts
        self._accounts.read_balances(self.now)
        record_of = self.jobs.attempts.get if self._is_queue_withheld else self.jobs.get
        jobs = {job_id: record_of(job_id) for job_id in job_ids}
        self.engine.update(self.now_s, jobs, self._accounts.remaining_by_project(), self.stored.memory)

    def _window_horizon(self) -> datetime:
        return _horizon(self.now, max(self.jobs.longest_protection_s, self._protection_s))

    def _read_watched(self) -> None:
        is_any = self.tests or any(attempt.leave_by for attempt in self.jobs.attempts.values())
        watched = _watched_on(self._cluster) if is_any else ()
        self.watched = {attempt.job_id: attempt for attempt in watched if attempt.job_id not in self._unwatched}

    def _score_newly_ended(self) -> None:
        ended = _newly_ended_on(self._cluster.pk)
        for _, project_id, gpus, from_s, until_s, refunded_from_s in ended:
            if from_s and (until_s := refunded_from_s or until_s):
                self.engine.record_use(project_id, gpus, from_s, until_s)
        self.newly_ended = [row[0] for row in ended]


def load(cluster: Cluster) -> ClusterState:
    """The cluster from the database alone, for a question. That may be about a job which a grant would allow."""
    return ClusterState(cluster, protection_s=_longest_grant_s(cluster))


def _gpus_held_by(cluster: Cluster, job_ids: Collection[int]) -> Counter[str]:
    held = Counter[str]()
    live = live_attempts(cluster).values_list("job", "nodes", "job__gpus_per_replica", "job__role_sizes")
    for job_id, nodes, gpus, role_sizes in live if job_ids else ():
        if job_id in job_ids:
            held += gpus_by_node(nodes, gpus, role_sizes)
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
            foreign_cpu_millis=node.foreign_cpu_millis,
            foreign_memory_mib=node.foreign_memory_mib,
        )
        for node in Node.objects.filter(cluster=cluster)
    ]


def accounts_of(cluster: Cluster, tree: Tree, now: datetime) -> list[engine.Account]:
    return AccountRecords(cluster, tree, now).all() if tree.accounts else list(_BEFORE_THE_LAB_IS_FOUNDED)


def window_horizon(cluster: Cluster, now: datetime) -> datetime:
    """How far ahead a window can meet the protection of a job that waits or runs, or a start that it is promised."""
    is_exempt = Q(protection_grant__isnull=False) | ~Q(no_preemption="")
    jobs = Job.objects.filter(is_exempt, state__in=Job.LIVE).eligible_for(cluster)
    granted_s = jobs.aggregate(longest=Max("min_runtime_s", default=0))["longest"]
    return _horizon(now, max(granted_s, Contracts(cluster).longest_protection_s))


def _horizon(now: datetime, protection_s: int) -> datetime:
    """A promised start may be one protection away, and begin another. It moves on once an hour."""
    return now - timedelta(seconds=clock.epoch_s(now) % HOUR_S) + 2 * timedelta(seconds=protection_s) + WINDOW_MARGIN


def _longest_grant_s(cluster: Cluster) -> int:
    in_force = cluster.protection_grants.filter(expires_at__gt=clock.now())
    return max(in_force.values_list("protection_s", flat=True), default=0)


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


def _set_aside_on(cluster_id: int, now: datetime) -> QuerySet[SetAside, Any]:
    return SetAside.objects.filter(cluster=cluster_id, until__gt=now, job__ended_at=None).values_list("job", "until")


def _tests_on(cluster_id: int) -> QuerySet[NodeTest]:
    # With a join, PostgreSQL may begin with every unfinished job.
    ended_at = Subquery(Job.objects.filter(pk=OuterRef("job")).values("ended_at"))
    return NodeTest.objects.alias(ended_at=ended_at).filter(node__cluster=cluster_id, ended_at=None)


def _watched_on(cluster: Cluster) -> QuerySet[Attempt]:
    of_note = Q(leave_by__isnull=False) | Q(job__node_test__isnull=False)
    return live_attempts(cluster).filter(of_note).order_by("pk").select_related("job").defer(*LARGE_COLUMNS)


def _newly_ended_on(cluster_id: int) -> QuerySet[Attempt, Any]:
    ended = Attempt.objects.filter(cluster=cluster_id, is_scored=False).exclude(ended_at=None)
    times = map(bulk.epoch_s_of, ("charged_from", "charged_until", "refunded_from"))
    return ended.values_list("pk", "job__project", gpus_of("job__"), *times)
