"""Each project's daily use in the four weeks before a midnight.

A large lab has tens of thousands of these rows. Each process caches them, and reads them again when a checksum that the
database computes has changed, as it does after a late report.
"""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from django.db.models import BigIntegerField, F, Min, Q, QuerySet, Sum
from django.db.models.functions import Mod

from budgets import clock
from budgets.units import DAY_S
from scheduling import bulk
from scheduling.analytics.outlook.forecast import HISTORY_DAYS, DemandHistory, UsageDay
from scheduling.models import DailyUsage, HourlyUsage

Projects = tuple[int, ...] | None
"""None is all of them."""
Spans = tuple[tuple[int, int], ...]

_IDLE = [UsageDay(DAY_S, 0, 0)] * HISTORY_DAYS
_PRIME = 1_000_003


class UsageHistory:
    def __init__(self, cluster_id: int, projects: Projects, midnight: datetime) -> None:
        self._starts_s = clock.epoch_s(midnight) - HISTORY_DAYS * DAY_S
        self._days: dict[int, list[UsageDay]] = defaultdict(_IDLE.copy)
        self._histories: dict[tuple[int, int, Spans, int], DemandHistory] = {}
        first_days_s: dict[int, int] = {}
        columns = "project", bulk.epoch_s_of("starts_at"), "delivered_gpu_seconds", "wanted_gpu_seconds"
        rows = _daily_usage(cluster_id, _since(midnight), midnight, projects).values_list(*columns)
        for project_id, day_s, delivered, wanted in rows:
            # Rounded, since a change of the clocks makes a day an hour shorter or longer.
            index = min(HISTORY_DAYS - 1, round((day_s - self._starts_s) / DAY_S))
            _, more_delivered, more_wanted = self._days[project_id][index]
            self._days[project_id][index] = UsageDay(DAY_S, delivered + more_delivered, wanted + more_wanted)
            first_days_s[project_id] = min(day_s, first_days_s.get(project_id, day_s))
        self.firsts_s = first_days_s | _first_hours_s(cluster_id, first_days_s)
        """By project, its first hour with any demand."""

    @classmethod
    def of(cls, cluster_id: int, projects: Projects, midnight: datetime) -> "UsageHistory":
        key = midnight, *_checksum(cluster_id, _since(midnight), midnight, projects)
        kept = _cache_of(cluster_id, projects)
        if (found := kept.get(key)) is None:
            kept.clear()
            kept[key] = found = cls(cluster_id, projects, midnight)
        return found

    def history(self, project_id: int, first_s: int, left_out: Spans, smallest_gpus: int) -> DemandHistory:
        """The days from `first_s` on, without those that overlap `left_out`."""
        key = project_id, max(first_s, self._starts_s), left_out, smallest_gpus
        if key not in self._histories:
            days = []
            for index, (_, delivered, wanted) in enumerate(self._days.get(project_id, _IDLE)):
                ends_s = self._starts_s + (index + 1) * DAY_S
                starts_s = max(first_s, ends_s - DAY_S)
                if starts_s < ends_s and not overlaps(left_out, starts_s, ends_s):
                    days.append(UsageDay(ends_s - starts_s, delivered, wanted))
            self._histories[key] = DemandHistory.of(days, smallest_gpus)
        return self._histories[key]


def overlaps(spans: Spans, starts_s: int, ends_s: int) -> bool:
    return bool(spans) and any(first_s < ends_s and starts_s < last_s for first_s, last_s in spans)


@lru_cache(maxsize=1024)
def _cache_of(_cluster_id: int, _projects: Projects) -> dict[tuple[Any, ...], UsageHistory]:
    """It holds one entry, under the latest midnight and checksum."""
    return {}


def _since(midnight: datetime) -> datetime:
    return midnight - timedelta(days=HISTORY_DAYS, hours=2)


def _daily_usage(cluster_id: int, since: datetime, midnight: datetime, projects: Projects) -> QuerySet[DailyUsage]:
    days = DailyUsage.objects.filter(cluster=cluster_id, starts_at__gte=since, starts_at__lt=midnight)
    return (days if projects is None else days.filter(project__in=projects)).filter(wanted_gpu_seconds__gt=0)


def _checksum(cluster_id: int, since: datetime, midnight: datetime, projects: Projects) -> QuerySet[Any, Any]:
    figures = Mod(F("delivered_gpu_seconds") + 3 * F("wanted_gpu_seconds"), _PRIME, output_field=BigIntegerField())
    checksum = Sum(figures * (F("id") + F("project")), output_field=BigIntegerField())
    return _daily_usage(cluster_id, since, midnight, projects).values_list("cluster").annotate(sum=checksum)


def _first_hours_s(cluster_id: int, first_days_s: dict[int, int]) -> dict[int, int]:
    by_day = defaultdict(list)
    for project_id, day_s in first_days_s.items():
        by_day[day_s].append(project_id)
    on_first_days = Q(pk=None)
    for day_s, ids in by_day.items():
        day = clock.moment(day_s), clock.moment(day_s + DAY_S)
        on_first_days |= Q(cluster=cluster_id, starts_at__range=day, project__in=ids)
    hours = HourlyUsage.objects.filter(on_first_days, wanted_gpu_seconds__gt=0)
    return {pk: clock.epoch_s(first) for pk, first in hours.values_list("project").annotate(Min("starts_at"))}
