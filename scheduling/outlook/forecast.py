"""Where use is heading: a straight line, and a range from an account's own quiet and busy days.

`benchmarks/forecast.py` back-tests both.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from statistics import fmean, quantiles

from django.db.models import BigIntegerField, F, Min, Q, Sum
from django.utils import timezone

from budgets import clock
from budgets.models import Account, Period, Phase
from budgets.tree import Tree
from budgets.units import DAY_S, HOUR_S
from scheduling import bulk
from scheduling.models import Cluster, ClusterUsage, DailyUsage
from scheduling.rollups import day_of, midnight

# A whole week, so that a range has seen a weekend.
LEAST_DAYS = 7


@dataclass(frozen=True, slots=True)
class Range:
    """If the rest of the period goes like the account's quiet days, or like its busy ones."""

    low_gpu_seconds: int
    high_gpu_seconds: int
    """Both are use at the period's end."""
    least_balance_gpu_seconds: int
    most_balance_gpu_seconds: int
    runs_out_from: datetime | None
    """None if the budget lasts even then."""
    runs_out_by: datetime | None
    """None if the budget may last."""


def swing(days: Sequence[int]) -> tuple[float, float] | None:
    """The first and last decile of daily use, as multiples of the mean. The line itself always lies between them."""
    if len(days) < LEAST_DAYS or not (mean := fmean(days)):
        return None
    quiet, *_, busy = quantiles(days, n=10, method="inclusive")
    return min(1, quiet / mean), max(1, busy / mean)


class Forecaster:
    """For the accounts of one period, on one cluster or on all. It reads nothing until it is asked."""

    def __init__(self, tree: Tree, period: Period, cluster: Cluster | None, now: datetime) -> None:
        self.tree, self.period, self.cluster, self.now = tree, period, cluster, now
        self.left_s = clock.seconds_between(now, period.ends_at)

    def expected(self, used: int, due: int, to_come: int) -> int:
        """The use that is still to come: the same share of the entitlement as so far, which follows dated phases.

        Use that had no entitlement behind it has no such share, and goes on at its rate by the clock.
        """
        if used <= 0 or not self.left_s:
            return 0
        if due and not self._began_unbudgeted:
            return round(used / due * to_come)
        since = self._delivery[0] or self.period.starts_at
        return round(used / max(HOUR_S, clock.seconds_between(since, self.now)) * self.left_s)

    def runs_out_at(self, remaining: int, expected: int) -> datetime | None:
        if not 0 < remaining < expected:
            return None
        return self.now + timedelta(seconds=self.left_s * remaining // expected)

    def range(self, account: Account, budget: int, used: int, expected: int) -> Range | None:
        if not expected:
            return None
        days = [self._days[each.id] for each in self.tree.subtree(account) if each.id in self._days]
        if not (factors := swing([*map(sum, zip(*days, strict=True))])):
            return None
        low, high = (round(expected * factor) for factor in factors)
        left = budget - used
        dates = self.runs_out_at(left, high), self.runs_out_at(left, low)
        return Range(used + low, used + high, left - high, left - low, *dates)

    @cached_property
    def _delivery(self) -> tuple[datetime | None, int | None]:
        """The first hour in which anything was charged, and a checksum of the hours up to last midnight."""
        hours = ClusterUsage.objects.filter(period=self.period, delivered_gpu_seconds__gt=0)
        hours = hours.filter(cluster=self.cluster) if self.cluster else hours
        checksum = Sum(
            F("delivered_gpu_seconds") * F("id"),
            filter=Q(starts_at__lt=day_of(self.now)),
            output_field=BigIntegerField(),
        )
        found = hours.aggregate(first=Min("starts_at"), checksum=checksum)
        return found["first"], found["checksum"]

    @cached_property
    def _began_unbudgeted(self) -> bool:
        """As after an import of history, or a plan that came late."""
        phases = Phase.objects.filter(budget__period=self.period)
        phases = phases.filter(budget__cluster=self.cluster) if self.cluster else phases
        first = self._delivery[0]
        return first is not None and not phases.filter(starts_s__lte=clock.epoch_s(first) + DAY_S).exists()

    @cached_property
    def _days(self) -> dict[int, list[int]]:
        first, checksum = self._delivery
        if first is None:
            return {}
        cluster_id = self.cluster.pk if self.cluster else None
        return _whole_days(self.period.pk, cluster_id, first, day_of(self.now), checksum)


@lru_cache(maxsize=16)
def _whole_days(
    period_id: int, cluster_id: int | None, start: datetime, end: datetime, _checksum: int | None
) -> dict[int, list[int]]:
    """By project, what was delivered on each. It is kept while the checksum stays the same."""
    first = timezone.localdate(start) + timedelta(days=day_of(start) != start)
    count = (timezone.localdate(end) - first).days
    if count < LEAST_DAYS:
        return {}
    usage = DailyUsage.objects.filter(period=period_id, starts_at__gte=start, starts_at__lt=end)
    usage = usage.filter(cluster=cluster_id) if cluster_id else usage
    days: dict[int, list[int]] = defaultdict(lambda: [0] * count)
    first_s = clock.epoch_s(midnight(first))
    for project_id, day_s, gpu_seconds in usage.values_list(
        "project", bulk.epoch_s_of("starts_at"), "delivered_gpu_seconds"
    ):
        # Rounded, since a change of the clocks makes a day an hour shorter or longer.
        days[project_id][round((day_s - first_s) / DAY_S)] += gpu_seconds
    return dict(days)
