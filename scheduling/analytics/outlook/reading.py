"""Reading what the outlook rests on, in a fixed number of queries for each cluster."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import QuerySet, Sum

from budgets import clock
from budgets.allocation import Allocation
from budgets.entitlement import Entitlements, Span, passed
from budgets.models import Account, Budget, Period, Phase
from budgets.provisional import Provisional
from budgets.tree import Tree
from scheduling.accounting import charges
from scheduling.analytics.outlook.demand import Demands
from scheduling.analytics.outlook.figures import BudgetOutlook, Outlook
from scheduling.analytics.outlook.forecast import Demand, Forecast, Stretch
from scheduling.analytics.outlook.supply import shortages, undeliverable
from scheduling.clusters.capacity import allocation_of, available_gpus
from scheduling.clusters.inventory import clusters_in
from scheduling.clusters.window_occurrences import windows_of
from scheduling.models import Cluster, PeriodUsage

_NOTHING = Forecast(Demand(), [])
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
        """Only the figures at and below `top`, or else at and below these accounts, are read."""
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

    def __getitem__(self, account_id: int) -> Outlook:
        return self._outlook(account_id, list(self._by_cluster.values()))

    def __iter__(self) -> Iterator[Outlook]:
        """In the tree's order."""
        return (self[account.id] for account in self.tree.subtree(self.top))

    def on(self, cluster: Cluster, account_id: int) -> Outlook:
        """On one of the clusters that were read."""
        return self._outlook(account_id, [self._by_cluster[cluster.pk]])

    def projects(self, below: Account | None = None) -> list[Outlook]:
        return [self[project.id] for project in self.tree.projects(below or self.top)]

    def movable(self, source: Account | None, target: Account | None) -> int:
        """The most GPU-seconds that a movement on this one cluster accepts. No source is unallocated capacity.

        Hours of a reserve or of unallocated capacity are due to nobody yet, so they go to a project, which is what no
        target stands for, only as far as the cluster can still deliver them.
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
        self.own: dict[int, int] = {}
        self.used = Counter[int]() if period.closed_at else charges.accruing(period.starts_at, now, cluster, below)
        self.usage: dict[int, Sequence[int]] = {}
        self.closed: dict[int, Sequence[int]] = {}
        self._read_ledger(below)
        entitled = Entitlements.load(period, now, cluster, below)
        self.due, self.to_come, self.temporary = entitled.due, entitled.to_come, entitled.temporary
        self.lasting = entitled.to_come - entitled.temporary
        self.provisional: dict[int, int] = {}
        if provisional:
            held = provisional.gpu_seconds
            self.provisional = held if below is None else {pk: held[pk] for pk in below if pk in held}
            for pk, gpu_seconds in self.provisional.items():
                due = passed(*provisional.span(gpu_seconds)[:3], clock.epoch_s(now))
                self.due[pk] += due
                self.to_come[pk] += gpu_seconds - due

        self._available: list[Stretch] = []
        self._demands: Demands | None = None
        if now < period.ends_at:
            start = max(now, period.starts_at)
            windows = windows_of(cluster, start, period.ends_at)
            self._available = [Stretch(*each) for each in available_gpus(cluster, windows, start, period.ends_at)]
            self._demands = Demands(cluster, below, now, begun=period.starts_at <= now)
            self._demands.add_windows(windows, start, period.ends_at)
        found = {*self.own, *self.used, *self.usage, *self.provisional}
        found |= self._demands.projects if self._demands else set()
        self.parts = {pk: BudgetOutlook(tree.accounts[pk], self) for pk in found if pk in tree.accounts}

    @cached_property
    def allocation(self) -> Allocation:
        return allocation_of(self.tree, self.cluster, self.period)

    def forecast(self, account: Account) -> Forecast:
        if not self._demands or not account.is_project or account.is_archived:
            return _NOTHING
        return Forecast(self._demands.of(account.id), self._available, self._cap_gpus(account))

    def deliverable_gpu_seconds(self, account: Account) -> int:
        """The part of its entitlement to come that the cluster can meet, and that its cap lets it use."""
        if not (to_come := self.to_come.get(account.id, 0)):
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
            self.own[pk] = own
            self.used[pk] += charged
            if figures := [figure or 0 for figure in figures]:
                self.usage[pk], self.closed[pk] = figures[:3], figures[3:]
        if not frozen:
            self.usage = {pk: figures for pk, *figures in usage.values_list("project", *_USAGE)}

    def _cap_gpus(self, account: Account) -> int | None:
        """The lowest on the way to the root."""
        if not (caps := self._caps):
            return None
        return min((cap for each in self.tree.lineage(account) if (cap := caps.get(each.id)) is not None), default=None)

    @cached_property
    def _caps(self) -> dict[int, int | None]:
        return (self._provisional.caps if self._provisional else {}) | dict(_capped(self.cluster.pk, self.period.pk))

    @cached_property
    def _undeliverable(self) -> Counter[int]:
        """It depends on the entitlements of the whole cluster, whichever accounts are read."""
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


def _capped(cluster_id: int, period_id: int) -> QuerySet[Budget, Any]:
    capped = Budget.objects.filter(cluster=cluster_id, period=period_id, cap_gpus__isnull=False)
    return capped.values_list("account", "cap_gpus")
