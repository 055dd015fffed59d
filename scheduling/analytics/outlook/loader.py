"""Loads the records behind every outlook, in a fixed number of queries for each cluster."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property

from django.db.models import Sum

from budgets import clock
from budgets.allocation import Allocation
from budgets.entitlement import Span, phases_by_project
from budgets.models import Account, Budget, Period, Phase
from budgets.provisional import Provisional
from budgets.tree import Tree
from scheduling.accounting import charges
from scheduling.analytics.outlook.demand import ClusterDemand
from scheduling.analytics.outlook.figures import PROVISIONAL, BudgetOutlook, Outlook
from scheduling.analytics.outlook.forecast import GpuSpan, ProjectDemand, UsageForecast
from scheduling.analytics.outlook.loans import RunningLoans
from scheduling.analytics.outlook.supply import shortages, undeliverable
from scheduling.clusters.capacity import allocation_of, available_gpus
from scheduling.clusters.inventory import clusters_in
from scheduling.clusters.window_occurrences import windows_of
from scheduling.models import Cluster, PeriodUsage

_NO_FORECAST = UsageForecast(ProjectDemand(), [])
_USAGE = ("wanted_gpu_seconds", "owed_gpu_seconds", "delivered_gpu_seconds")
_CLOSED = ("adjustment_gpu_seconds", "frozen__carried_gpu_seconds", "frozen__lapsed_gpu_seconds")


class Outlooks:
    """Every account's outlook by its id, on one cluster or on all together."""

    def __init__(
        self,
        tree: Tree,
        period: Period,
        cluster: Cluster | None = None,
        top: Account | None = None,
        only: Sequence[Account] | None = None,
    ) -> None:
        """Reads the accounts in `only` with all below them; without `only`, `top` with all below it."""
        tree = tree.during(period) if period.closed_at else tree
        self.tree, self.period, self.now = tree, period, min(clock.now(), period.ends_at)
        self.top = tree.get(top.pk) if top else tree.root
        tops = [self.top] if only is None else only
        below = None if tree.root in tops else [account.id for each in tops for account in tree.subtree(each)]
        provisional = {each.cluster.pk: each for each in Provisional.in_force(period)}
        self.clusters = [cluster] if cluster else list(clusters_in(period))
        self._by_cluster = {
            each.pk: ClusterBudgets(tree, period, each, below, self.now, provisional.get(each.pk))
            for each in self.clusters
        }
        self._totals: dict[int, Outlook] = {}

    def __getitem__(self, account_id: int) -> Outlook:
        if account_id not in self._totals:
            self._totals[account_id] = self._outlook(account_id, list(self._by_cluster.values()))
        return self._totals[account_id]

    def loan_returns(self) -> dict[int, int]:
        """By running loan or top-up, the GPU-seconds that are forecast to go back at its end."""
        return {pk: back for each in self._by_cluster.values() for pk, back in each.loans.returns.items()}

    def __iter__(self) -> Iterator[Outlook]:
        """In the tree's order."""
        return (self[account.id] for account in self.tree.subtree(self.top))

    def on(self, cluster: Cluster, account_id: int) -> Outlook:
        """On one of the clusters that were read."""
        return self._outlook(account_id, [self._by_cluster[cluster.pk]])

    def projects(self, below: Account | None = None) -> list[Outlook]:
        return [self[project.id] for project in self.tree.projects(below or self.top)]

    def movable(self, source: Account | None, target: Account | None) -> int:
        """The most GPU-seconds that a movement accepts. Exactly one cluster must have been read.

        A source of None is unallocated capacity, and a target of None is any project. Hours of a reserve or of
        unallocated capacity are nobody's entitlement yet, so a project gets only as many as the cluster can deliver.
        """
        [budgets] = self._by_cluster.values()
        to_project = target is None or target.is_project
        if source:
            outlook = self[source.id]
            return outlook.movable_gpu_seconds if source.is_project or to_project else outlook.reserve_gpu_seconds
        most = budgets.allocation.unallocated_gpu_seconds
        return min(most, budgets.allocation.spare_gpu_seconds) if to_project else most

    def _outlook(self, account_id: int, clusters: Sequence["ClusterBudgets"]) -> Outlook:
        account = self.tree.accounts[account_id]
        ids = [each.id for each in self.tree.subtree(account)]
        return Outlook(account, [each.parts[pk] for pk in ids for each in clusters if pk in each.parts])


def committed_gpu_seconds_of(project: Account, cluster: Cluster, period: Period) -> int:
    """That one figure of a project's outlook in the current period. It needs no history, queue or ledger."""
    now = clock.now()
    windows, demand = windows_of(cluster, now, period.ends_at), ClusterDemand(cluster, [project.id], now, begun=False)
    demand.add_windows(windows, now, period.ends_at)
    available = [GpuSpan(*each) for each in available_gpus(cluster, windows, now, period.ends_at)]
    return UsageForecast(demand.of(project.id), available).committed_gpu_seconds


class ClusterBudgets:
    """The records of one cluster in one period, by account. `below` limits them to some accounts."""

    def __init__(
        self,
        tree: Tree,
        period: Period,
        cluster: Cluster,
        below: list[int] | None,
        now: datetime,
        provisional: Provisional | None,
    ) -> None:
        self.tree, self.period, self.cluster, self._provisional = tree, period, cluster, provisional
        self.now_s = clock.epoch_s(now)
        self.loans = RunningLoans(period, cluster, below)
        below = None if below is None else sorted({*below, *self.loans.parties})
        self.budgets = Counter[int]()
        """Each account's own hours, with provisional ones."""
        self.used = Counter[int]() if period.closed_at else charges.accruing(period.starts_at, now, cluster, below)
        self.usage: dict[int, Sequence[int]] = {}
        self.closed: dict[int, Sequence[int]] = {}
        self._read_ledger(below)
        self.phases = phases_by_project(period, cluster, below)
        self.provisional: dict[int, int] = {}
        if provisional:
            held = provisional.gpu_seconds
            self.provisional = held if below is None else {pk: held[pk] for pk in below if pk in held}
            for pk, gpu_seconds in self.provisional.items():
                self.budgets[pk] += gpu_seconds
                self.phases[pk].append(provisional.span(gpu_seconds)._replace(kind=PROVISIONAL))

        self._available: list[GpuSpan] = []
        self._demand: ClusterDemand | None = None
        if now < period.ends_at:
            start = max(now, period.starts_at)
            windows = windows_of(cluster, start, period.ends_at)
            self._available = [GpuSpan(*each) for each in available_gpus(cluster, windows, start, period.ends_at)]
            self._demand = ClusterDemand(cluster, below, now, begun=period.starts_at <= now)
            self._demand.add_windows(windows, start, period.ends_at)
        found = {*self.budgets, *self.used, *self.usage, *(self._demand.projects if self._demand else ())}
        self.forecasts = {pk: self._forecast(tree.accounts[pk]) for pk in found if pk in tree.accounts}
        self.loans.forecast(self.budgets, self.used, self.phases, self.forecasts, self.now_s)
        self.parts = {pk: BudgetOutlook(tree.accounts[pk], self) for pk in self.forecasts}

    @cached_property
    def allocation(self) -> Allocation:
        return allocation_of(self.tree, self.cluster, self.period)

    def _forecast(self, account: Account) -> UsageForecast:
        if not self._demand or not account.is_project or account.is_archived:
            return _NO_FORECAST
        return UsageForecast(self._demand.of(account.id), self._available, self._cap_gpus(account))

    def deliverable_gpu_seconds(self, account: Account, to_come: int) -> int:
        """The part of its entitlement to come that the cluster can meet, and that its cap lets it use."""
        if not to_come:
            return 0
        deliverable = to_come - self._undeliverable[account.id]
        if (cap_gpus := self._cap_gpus(account)) is None:
            return deliverable
        return min(deliverable, sum(min(cap_gpus, gpus) * (last - first) for first, last, gpus in self._available))

    def _read_ledger(self, below: list[int] | None) -> None:
        on = {"period": self.period, "cluster": self.cluster}
        budgets, usage = Budget.objects.filter(**on), PeriodUsage.objects.filter(**on)
        if below is not None:
            budgets, usage = budgets.filter(account__in=below), usage.filter(project__in=below)
        frozen = (*(f"frozen__{figure}" for figure in _USAGE), *_CLOSED) if self.period.closed_at else ()
        for pk, own, charged, *figures in budgets.values_list(
            "account", "own_gpu_seconds", "charged_gpu_seconds", *frozen
        ):
            self.budgets[pk] = own
            self.used[pk] += charged
            if figures := [figure or 0 for figure in figures]:
                self.usage[pk], self.closed[pk] = figures[:3], figures[3:]
        if not frozen:
            self.usage = {pk: figures for pk, *figures in usage.values_list("project", *_USAGE)}

    def _cap_gpus(self, account: Account) -> int | None:
        """The lowest cap on the account or on any account above it."""
        if not (caps := self._caps):
            return None
        return min((cap for each in self.tree.lineage(account) if (cap := caps.get(each.id)) is not None), default=None)

    @cached_property
    def _caps(self) -> dict[int, int | None]:
        capped = Budget.objects.filter(cluster=self.cluster, period=self.period, cap_gpus__isnull=False)
        return (self._provisional.caps if self._provisional else {}) | dict(capped.values_list("account", "cap_gpus"))

    @cached_property
    def _undeliverable(self) -> Counter[int]:
        """By project, the entitlement that is lost. It reads the whole cluster, since all entitlements shrink alike."""
        available, provisional = self._available, self._provisional
        ahead = Phase.objects.filter(
            budget__period=self.period, budget__cluster=self.cluster, ends_s__gt=available[0].starts_s
        ).order_by()
        spans = [(pk, provisional.span(held)) for pk, held in provisional.gpu_seconds.items()] if provisional else []
        together = [Span(*row) for row in ahead.values_list("starts_s", "ends_s").annotate(Sum("gpu_seconds"))]
        if not (short := shortages([*together, *(span for _, span in spans)], available)):
            return Counter()
        spans += [(pk, Span(*span)) for pk, *span in ahead.values_list("budget__account", *Span._fields)]
        return undeliverable(spans, short)
