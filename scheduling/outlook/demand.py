"""What each project has asked of a cluster in the last weeks, and the work of its own that is known to come."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

from django.db.models import BigIntegerField, F, Min, Q, QuerySet, Sum
from django.db.models.functions import Mod

from budgets import clock
from budgets.models import Phase
from budgets.periods import Calendar
from budgets.units import DAY_S
from scheduling import bulk
from scheduling.models import Cluster, DailyUsage, HourlyUsage, Job, Window
from scheduling.occurrences import occurrences
from scheduling.outlook.forecast import HISTORY_DAYS, Day, Demand, Stretch, running_until_s
from scheduling.outside_charges import stays_of
from scheduling.rollups import day_of

_IDLE_DAYS = [Day(DAY_S, 0, 0)] * HISTORY_DAYS
_PRIME = 1_000_003
_GPUS = F("replicas") * F("gpus_per_replica")


class Demands:
    """Of some projects, or with None of all. The history runs across the start of a quarter."""

    def __init__(self, cluster: Cluster, projects: Collection[int] | None, now: datetime, begun: bool) -> None:
        """For a period that has not `begun`, only what is committed counts."""
        self._cluster, self._now, self._now_s = cluster, now, clock.epoch_s(now)
        self._ids = None if projects is None else tuple(projects)
        self._protected: dict[int, list[Stretch]] = defaultdict(list)
        self._likely: dict[int, list[Stretch]] = defaultdict(list)
        self._windows: dict[int, list[Stretch]] = defaultdict(list)
        self._narrowest: dict[int, int] = {}
        self._first_s: dict[int, int] = {}
        self._whole_days: dict[int, list[Day]] = {}
        self._delivered_since, self._wanted_since = Counter[int](), Counter[int]()
        self._dated: dict[int, list[tuple[int, int]]] = defaultdict(list)
        # Whole days come from daily usage, the hours since from hourly usage, and what is not metered from attempts.
        self._metered = clock.moment(Calendar().slot_at(clock.epoch_s(min(cluster.metered_until, now))).start_s)
        self._midnight = day_of(self._metered)
        self._begun = begun
        self._read_attempts()
        if begun:
            self._read_outside_use()
            self._read_queue()
            self._read_usage()
            self._read_phases()

    def add_windows(self, windows: Iterable[Window], start: datetime, end: datetime) -> None:
        for window in windows:
            if window.kind == Window.Kind.EXCLUSIVE and window.owner_id:
                self._windows[window.owner_id] += [
                    Stretch(clock.epoch_s(opens), clock.epoch_s(closes), window.gpus)
                    for opens, closes in occurrences(window, start, end)
                ]

    @property
    def projects(self) -> set[int]:
        """Those that have any demand."""
        found = {*self._protected, *self._likely, *self._windows, *self._whole_days, *self._wanted_since}
        return found if self._ids is None else found.intersection(self._ids)

    def of(self, project_id: int) -> Demand:
        return Demand(
            days=self._days(project_id) if self._begun else (),
            protected=self._protected.get(project_id, ()),
            likely=self._likely.get(project_id, ()) if self._begun else (),
            windows=self._windows.get(project_id, ()),
            narrowest_gpus=self._narrowest.get(project_id, 0),
        )

    def _days(self, project_id: int) -> list[Day]:
        """From when the project first had hours or work here. Dated phases that are over are no guide, and left out."""
        if (first_s := self._first_s.get(project_id)) is None:
            return []
        midnight_s = clock.epoch_s(self._midnight)
        today = Day(self._now_s - midnight_s, self._delivered_since[project_id], self._wanted_since[project_id])
        skipped, late_s = divmod(max(0, first_s - midnight_s + HISTORY_DAYS * DAY_S), DAY_S)
        if skipped > HISTORY_DAYS:
            skipped, late_s = HISTORY_DAYS, first_s - midnight_s
        days = [*self._whole_days.get(project_id, _IDLE_DAYS)[skipped:], today]
        days[0] = days[0]._replace(seconds=days[0].seconds - late_s)
        dated = self._dated.get(project_id, [])
        if dated and not any(starts_s <= self._now_s < ends_s for starts_s, ends_s in dated):
            edges = pairwise(accumulate((day.seconds for day in days), initial=self._now_s - sum(d[0] for d in days)))
            days = [
                day
                for day, (starts_s, ends_s) in zip(days, edges, strict=True)
                if not any(first < ends_s and starts_s < last for first, last in dated)
            ]
        return [day for day in days if day.seconds > 0]

    def _read_attempts(self) -> None:
        attempts = self._cluster.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=self._metered), protection_s__gt=0)
        attempts = attempts if self._ids is None else attempts.filter(job__project__in=self._ids)
        times = ("charged_from", "protected_until", "leave_by", "ended_at")
        rows = attempts.order_by().values_list(
            "job__project", "job__job_class", F("job__replicas") * F("job__gpus_per_replica"), "protection_s", *times
        )
        now_s, metered_s = self._now_s, clock.epoch_s(self._metered)
        for project_id, job_class, gpus, protection_s, *moments in rows:
            from_s, protected_s, leave_by_s, ended_s = (each and clock.epoch_s(each) for each in moments)
            if from_s:
                unmetered = gpus * max(0, min(ended_s or now_s, now_s) - max(from_s, metered_s))
                self._add_recent(project_id, max(from_s, metered_s), unmetered, unmetered)
            if ended_s:
                continue
            protected_s = until_s = protected_s or now_s + protection_s
            if leave_by_s:
                protected_s = until_s = leave_by_s
            elif job_class == Job.Class.BATCH:
                until_s = running_until_s(from_s or now_s, protected_s, now_s)
            self._protected[project_id].append(Stretch(now_s, protected_s, gpus))
            self._add_likely(project_id, Stretch(now_s, until_s, gpus), gpus)

    def _read_outside_use(self) -> None:
        """Runs that Tranche did not start, such as all of those on an observed cluster."""
        recent = _of(self._cluster.outside_uses.filter(until__gt=self._metered), self._ids)
        now_s, metered_s = self._now_s, clock.epoch_s(self._metered)
        for has_ended in (True, False) if recent.exists() else ():
            for project_id, gpus, started_s, until_s in stays_of(recent.filter(has_ended=has_ended)):
                unmetered = gpus * max(0, min(until_s, now_s) - max(started_s, metered_s))
                self._add_recent(project_id, max(started_s, metered_s), unmetered, unmetered)
                if not has_ended:
                    self._add_likely(project_id, Stretch(now_s, running_until_s(started_s, now_s, now_s), gpus), gpus)

    def _read_queue(self) -> None:
        queued = self._cluster.jobs.filter(state=Job.State.QUEUED, node_test=None).exclude(job_class=Job.Class.FREE)
        rows = _of(queued, self._ids).values_list("project", "min_runtime_s").annotate(all=Sum(_GPUS), one=Min(_GPUS))
        for project_id, protection_s, gpus, narrowest in rows:
            self._add_likely(project_id, Stretch(self._now_s, self._now_s + protection_s, gpus), narrowest)

    def _read_usage(self) -> None:
        hours = self._cluster.usage.filter(starts_at__gte=self._midnight, starts_at__lt=self._metered)
        sums = Min("starts_at"), Sum("delivered_gpu_seconds"), Sum("wanted_gpu_seconds")
        rows = _of(hours.filter(wanted_gpu_seconds__gt=0), self._ids).values_list("project").annotate(*sums)
        for project_id, first, delivered, wanted in rows:
            self._add_recent(project_id, clock.epoch_s(first), delivered, wanted)
        figures = Mod(F("delivered_gpu_seconds") + 3 * F("wanted_gpu_seconds"), _PRIME, output_field=BigIntegerField())
        checksum = _daily_usage(self._cluster.pk, self._ids, self._midnight).aggregate(
            sum=Sum(figures * (F("id") + F("project")), output_field=BigIntegerField())
        )
        if checksum["sum"] is not None:
            self._whole_days, firsts_s = _whole_days(self._cluster.pk, self._ids, self._midnight, checksum["sum"])
            self._first_s |= firsts_s

    def _read_phases(self) -> None:
        phases = Phase.objects.filter(budget__cluster=self._cluster, starts_s__lte=self._now_s).order_by()
        phases = phases if self._ids is None else phases.filter(budget__account__in=self._ids)
        for project_id, starts_s in phases.values_list("budget__account").annotate(Min("starts_s")):
            self._began(project_id, starts_s)
        since_s = clock.epoch_s(self._midnight) - HISTORY_DAYS * DAY_S
        dated = phases.filter(Q(gpu_seconds__gt=0) | Q(ends_s__gt=self._now_s), kind=Phase.Kind.DATED)
        for project_id, *span in dated.filter(ends_s__gt=since_s).values_list("budget__account", "starts_s", "ends_s"):
            self._dated[project_id].append((span[0], span[1]))

    def _add_recent(self, project_id: int, first_s: int, delivered: int, wanted: int) -> None:
        self._delivered_since[project_id] += delivered
        self._wanted_since[project_id] += wanted
        self._began(project_id, first_s)

    def _add_likely(self, project_id: int, stretch: Stretch, narrowest_gpus: int) -> None:
        self._likely[project_id].append(stretch)
        self._narrowest[project_id] = min(narrowest_gpus, self._narrowest.get(project_id, narrowest_gpus))

    def _began(self, project_id: int, when_s: int) -> None:
        self._first_s[project_id] = min(when_s, self._first_s.get(project_id, when_s))


def _of(rows: QuerySet[Any], projects: tuple[int, ...] | None) -> QuerySet[Any]:
    return (rows if projects is None else rows.filter(project__in=projects)).order_by()


def _daily_usage(cluster_id: int, projects: tuple[int, ...] | None, midnight: datetime) -> QuerySet[DailyUsage]:
    # Half a day more, since a change of the clocks moves a midnight.
    since = midnight - timedelta(days=HISTORY_DAYS, hours=12)
    days = DailyUsage.objects.filter(cluster=cluster_id, starts_at__gte=since, starts_at__lt=midnight)
    return _of(days.filter(wanted_gpu_seconds__gt=0), projects)


@lru_cache(maxsize=128)
def _whole_days(
    cluster_id: int, projects: tuple[int, ...] | None, midnight: datetime, _checksum: int
) -> tuple[dict[int, list[Day]], dict[int, int]]:
    """By project: the days before a midnight, the earliest first, and its first hour with demand.

    It is kept for as long as the checksum of those days stays the same.
    """
    midnight_s = clock.epoch_s(midnight)
    days: dict[int, list[Day]] = defaultdict(_IDLE_DAYS.copy)
    firsts_s: dict[int, int] = {}
    columns = "project", bulk.epoch_s_of("starts_at"), "delivered_gpu_seconds", "wanted_gpu_seconds"
    for project_id, day_s, delivered, wanted in _daily_usage(cluster_id, projects, midnight).values_list(*columns):
        index = -min(HISTORY_DAYS, max(1, round((midnight_s - day_s) / DAY_S)))
        _, more_delivered, more_wanted = days[project_id][index]
        days[project_id][index] = Day(DAY_S, delivered + more_delivered, wanted + more_wanted)
        firsts_s[project_id] = min(day_s, firsts_s.get(project_id, day_s))
    by_first_day = defaultdict(list)
    for project_id, day_s in firsts_s.items():
        by_first_day[day_s].append(project_id)
    on_first_days = Q(pk=None)
    for day_s, ids in by_first_day.items():
        on_first_days |= Q(project__in=ids, starts_at__range=(clock.moment(day_s), clock.moment(day_s + DAY_S)))
    hours = HourlyUsage.objects.filter(on_first_days, cluster=cluster_id, wanted_gpu_seconds__gt=0)
    for project_id, first in hours.values_list("project").annotate(Min("starts_at")):
        firsts_s[project_id] = clock.epoch_s(first)
    return dict(days), firsts_s
