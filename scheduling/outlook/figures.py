"""Budgets against their pace: what has been used, beside what was due by now."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import accumulate

from django.db.models import Sum

from budgets import clock
from budgets.entitlement import Entitlements, passed
from budgets.models import Account, Budget, Period, Phase
from budgets.tree import Tree
from scheduling import charges
from scheduling.models import Cluster, ClusterUsage, DailyUsage, PeriodUsage
from scheduling.models.usage import FIGURES
from scheduling.outlook.forecast import Forecaster, Range
from scheduling.rollups import day_of

MOST_POINTS = 32
# Within this share of what was due, use counts as on pace.
TOLERANCE = 0.1
_ONCE_CLOSED = (
    *(f"frozen__{figure}" for figure in FIGURES[:3]),
    *("adjustment_gpu_seconds", "frozen__carried_gpu_seconds", "frozen__lapsed_gpu_seconds"),
)


class Status(StrEnum):
    NO_BUDGET = "no budget"
    NOT_STARTED = "not started"
    BEHIND = "behind pace"
    ON_PACE = "on pace"
    AHEAD = "ahead of pace"
    SPENT = "spent"


@dataclass(slots=True)
class Outlook:
    """One account with all below it, in one period."""

    account: Account
    budget_gpu_seconds: int
    reserve_gpu_seconds: int
    """The part of a parent's budget that it has not handed down itself."""
    used_gpu_seconds: int
    """Charges less refunds, with what running jobs have accrued since the last full hour."""
    due_gpu_seconds: int
    """The entitlement so far: where use would stand exactly on pace."""
    to_come_gpu_seconds: int
    """The entitlement in the rest of the period."""
    obtainable_gpu_seconds: int
    """The remaining hours that its projects can still count on, since an hour that passes cannot be stored."""
    movable_gpu_seconds: int
    """What it could give away: a parent's reserve, or what a project can still obtain apart from loans and top-ups."""
    wanted_gpu_seconds: int
    owed_gpu_seconds: int
    delivered_gpu_seconds: int
    adjustment_gpu_seconds: int
    """Charges less refunds that came after the period was closed. They are not part of its use."""
    carried_gpu_seconds: int
    """What was left at the close and went to a later period."""
    lapsed_gpu_seconds: int
    forecaster: Forecaster = field(compare=False, repr=False)

    @property
    def remaining_gpu_seconds(self) -> int:
        """Negative for an overdraft."""
        return self.budget_gpu_seconds - self.used_gpu_seconds

    @property
    def could_not_get_gpu_seconds(self) -> int:
        return max(0, self.owed_gpu_seconds - self.delivered_gpu_seconds)

    @property
    def did_not_use_gpu_seconds(self) -> int:
        return max(0, self.due_gpu_seconds - self.used_gpu_seconds - self.could_not_get_gpu_seconds)

    @property
    def ratio(self) -> float | None:
        """Use over what was due; 1 is exactly on pace."""
        return self.used_gpu_seconds / self.due_gpu_seconds if self.due_gpu_seconds else None

    @property
    def expected_gpu_seconds(self) -> int:
        """Its use in the rest of the period, if it goes on as it has."""
        return self.forecaster.expected(self.used_gpu_seconds, self.due_gpu_seconds, self.to_come_gpu_seconds)

    @property
    def projected_gpu_seconds(self) -> int:
        return self.used_gpu_seconds + self.expected_gpu_seconds

    @property
    def runs_out_at(self) -> datetime | None:
        """When the budget will be spent, if it goes on as it has and that is before the period ends."""
        return self.forecaster.runs_out_at(self.remaining_gpu_seconds, self.expected_gpu_seconds)

    @property
    def range(self) -> Range | None:
        """Around what is projected. None until there is a week of use to judge by."""
        return self.forecaster.range(
            self.account, self.budget_gpu_seconds, self.used_gpu_seconds, self.expected_gpu_seconds
        )

    @property
    def balance_gpu_seconds(self) -> int:
        """At the period's end, if it goes on as it has. Negative for an overrun."""
        return self.budget_gpu_seconds - self.projected_gpu_seconds

    @property
    def overrun_gpu_seconds(self) -> int:
        return -self.balance_gpu_seconds

    @property
    def status(self) -> Status:
        if not self.budget_gpu_seconds:
            return Status.NO_BUDGET
        if self.remaining_gpu_seconds <= 0:
            return Status.SPENT
        if self.ratio is None:
            return Status.NOT_STARTED
        if abs(self.ratio - 1) <= TOLERANCE:
            return Status.ON_PACE
        return Status.AHEAD if self.ratio > 1 else Status.BEHIND


class Outlooks:
    """Every account's pace by its id, on one cluster or on all together."""

    def __init__(
        self,
        tree: Tree,
        period: Period,
        cluster: Cluster | None = None,
        top: Account | None = None,
        only: Sequence[Account] | None = None,
    ) -> None:
        """Only the figures at and below `top`, or else at and below these accounts, are read."""
        self.tree, self.period, self.now = tree, period, min(clock.now(), period.ends_at)
        self._forecaster = Forecaster(tree, period, cluster, self.now)
        self.top = tree.get(top.pk) if top else tree.root
        tops = [self.top] if only is None else only
        below = None if tree.root in tops else [account.id for each in tops for account in tree.subtree(each)]
        on = {"period": period} | ({"cluster": cluster} if cluster else {})
        budgets, usage = Budget.objects.filter(**on), PeriodUsage.objects.filter(**on)
        if below is not None:
            budgets, usage = budgets.filter(account__in=below), usage.filter(project__in=below)
        self._own: dict[int, int] = {}
        used = Counter[int]() if period.closed_at else charges.accruing(period.starts_at, self.now, cluster, below)
        for pk, own, charged in budgets.values_list("account").annotate(
            Sum("own_gpu_seconds"), Sum("charged_gpu_seconds")
        ):
            self._own[pk] = own
            used[pk] += charged
        entitled = Entitlements.load(period, self.now, cluster, below)
        self._temporary: dict[int, int] = entitled.temporary
        if period.closed_at:
            sums = list(budgets.values_list("account").annotate(*map(Sum, _ONCE_CLOSED)))
        else:
            sums = [(*row, 0, 0, 0) for row in usage.values_list("project").annotate(*map(Sum, FIGURES[:3]))]
        obtainable = {pk: max(0, min(self._own[pk] - used[pk], ahead)) for pk, ahead in entitled.to_come.items()}
        others = ({row[0]: row[column] for row in sums if row[column]} for column in range(1, 7))
        self._totals = [
            tree.totals(figures) for figures in (self._own, used, entitled.due, entitled.to_come, obtainable, *others)
        ]

    @classmethod
    def together(cls, tree: Tree, period: Period, top: Account, clusters: Sequence["Outlooks"]) -> "Outlooks":
        """The sum of several clusters' paces, without reading them again."""
        if not clusters:
            return cls(tree, period, None, top)
        whole = copy(clusters[0])
        whole._forecaster = Forecaster(tree, period, None, whole.now)
        whole._own, whole._temporary = (
            _added(getattr(each, name) for each in clusters) for name in ("_own", "_temporary")
        )
        whole._totals = [_added(figures) for figures in zip(*(each._totals for each in clusters), strict=True)]
        return whole

    def __getitem__(self, account_id: int) -> Outlook:
        account, own = self.tree.accounts[account_id], self._own.get(account_id, 0)
        budget, used, due, to_come, obtainable, *others = [each[account_id] for each in self._totals]
        wanted, owed, delivered, adjustment, carried, lapsed = others
        return Outlook(
            account=account,
            budget_gpu_seconds=budget,
            reserve_gpu_seconds=0 if account.is_project else own,
            used_gpu_seconds=used,
            due_gpu_seconds=due,
            to_come_gpu_seconds=to_come,
            obtainable_gpu_seconds=obtainable,
            movable_gpu_seconds=max(0, obtainable - self._temporary.get(account_id, 0)) if account.is_project else own,
            wanted_gpu_seconds=wanted,
            owed_gpu_seconds=owed,
            delivered_gpu_seconds=delivered,
            adjustment_gpu_seconds=adjustment,
            carried_gpu_seconds=carried,
            lapsed_gpu_seconds=lapsed,
            forecaster=self._forecaster,
        )

    def __iter__(self) -> Iterator[Outlook]:
        """In the tree's order."""
        return (self[account.id] for account in self.tree.subtree(self.top))

    def projects(self, below: Account | None = None) -> list[Outlook]:
        return [self[project.id] for project in self.tree.projects(below or self.top)]


@dataclass(frozen=True)
class Point:
    """Running totals, from the start of the period up to a moment."""

    at: datetime
    due_gpu_seconds: int
    delivered_gpu_seconds: int | None
    """None in the future."""


def curve(projects: Sequence[Account] | None, period: Period, cluster: Cluster | None = None) -> list[Point]:
    """Entitlement and delivery by day, from when there first were hours. Without projects, those of the whole lab."""
    now = min(clock.now(), period.ends_at)
    on = {"period": period} | ({"cluster": cluster} if cluster else {})
    ids = None if projects is None else [project.id for project in projects]
    budgets = Budget.objects.filter(**on) if ids is None else Budget.objects.filter(account__in=ids, **on)
    phases = Phase.objects.filter(budget__in=budgets).order_by()
    spans = list(phases.values_list("starts_s", "ends_s").annotate(Sum("gpu_seconds")))
    usage = ClusterUsage.objects.filter(**on) if ids is None else DailyUsage.objects.filter(project__in=ids, **on)
    rows = usage.order_by("starts_at").values_list("starts_at").annotate(Sum("delivered_gpu_seconds"))
    starts, delivered = [row[0] for row in rows], [0, *accumulate(row[1] for row in rows)]
    first = min([*starts[:1], *(clock.moment(span[0]) for span in spans)], default=None)
    if first is None:
        return []
    first = max(day_of(first), period.starts_at)
    days = range(1, (period.ends_at - first).days + 1)
    midnights = {day_of(first + timedelta(days=count, hours=2)) for count in days[:: 1 + len(days) // MOST_POINTS]}
    return [
        Point(
            at,
            sum(passed(starts_s, ends_s, held, clock.epoch_s(at)) for starts_s, ends_s, held in spans),
            delivered[bisect_left(starts, at)] if at <= now else None,
        )
        for at in sorted({first, max(now, first), period.ends_at} | {at for at in midnights if at < period.ends_at})
    ]


def _added(figures: Iterable[Mapping[int, int]]) -> dict[int, int]:
    first, *others = figures
    sums = dict(first)
    for each in others:
        for account_id, figure in each.items() if any(each.values()) else ():
            sums[account_id] = sums.get(account_id, 0) + figure
    return sums
