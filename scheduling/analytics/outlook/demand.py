"""Reads each project's demand for a cluster: its recent history, and its running jobs, waiting jobs and windows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import F, Min, Q, QuerySet, Sum

from budgets import clock
from budgets.entitlement import Span
from budgets.models import Phase
from budgets.periods import Calendar
from budgets.units import DAY_S
from scheduling import bulk
from scheduling.accounting.rollups import day_of
from scheduling.analytics.outlook.forecast import (
    HISTORY_DAYS,
    DemandHistory,
    GpuSpan,
    ProjectDemand,
    UsageDay,
    running_until_s,
)
from scheduling.analytics.outlook.usage_history import Spans, UsageHistory, overlaps
from scheduling.clusters.window_occurrences import occurrences
from scheduling.models import Attempt, Cluster, HourlyUsage, Job, OutsideUse, Window


class ClusterDemand:
    """The demand of some projects, or of all if `projects` is None. The history runs across the start of a quarter.

    Whole days come from daily usage, the hours since from hourly usage, and what is not metered yet from the runs.
    """

    def __init__(self, cluster: Cluster, projects: Collection[int] | None, now: datetime, *, begun: bool) -> None:
        """For a period that has not `begun`, only what is committed counts."""
        self._cluster, self._now_s = cluster, clock.epoch_s(now)
        self._wanted = None if projects is None else set(projects)
        self._protected: dict[int, list[GpuSpan]] = defaultdict(list)
        self._likely: dict[int, list[GpuSpan]] = defaultdict(list)
        self._windows: dict[int, list[GpuSpan]] = defaultdict(list)
        self._smallest_gpus: dict[int, int] = {}
        self._first_s: dict[int, int] = {}
        self._delivered_today, self._wanted_today = Counter[int](), Counter[int]()
        self._phases_over: dict[int, Spans] = {}
        self._metered_s = Calendar().slot_at(clock.epoch_s(min(cluster.metered_until, now))).start_s
        metered = clock.moment(self._metered_s)
        midnight = day_of(metered)
        self._midnight_s = clock.epoch_s(midnight)
        self._past = (
            UsageHistory.of(cluster.pk, None if projects is None else tuple(projects), midnight) if begun else None
        )
        self._read_attempts(metered)
        if self._past:
            self._read_outside_use(metered)
            self._read_queue(projects)
            for project_id, first, delivered, wanted in _hours(cluster.pk, projects, midnight, metered):
                self._add_today(project_id, clock.epoch_s(first), delivered, wanted)
            self._first_s |= self._past.firsts_s
            self._read_phases(projects)

    def add_windows(self, windows: Iterable[Window], start: datetime, end: datetime) -> None:
        for window in windows:
            if window.kind == Window.Kind.EXCLUSIVE and window.owner_id:
                self._windows[window.owner_id] += [
                    GpuSpan(clock.epoch_s(opens), clock.epoch_s(closes), window.gpus)
                    for opens, closes in occurrences(window, start, end)
                ]

    @property
    def projects(self) -> set[int]:
        """Those that have any demand."""
        past = self._past.firsts_s if self._past else {}
        found = {*self._protected, *self._likely, *self._windows, *self._wanted_today, *past}
        return found if self._wanted is None else found & self._wanted

    def of(self, project_id: int) -> ProjectDemand:
        protected, windows = self._protected.get(project_id, ()), self._windows.get(project_id, ())
        if not self._past:
            return ProjectDemand(protected=protected, windows=windows)
        return ProjectDemand(
            self._history(self._past, project_id), protected, self._likely.get(project_id, ()), windows
        )

    def _history(self, past: UsageHistory, project_id: int) -> DemandHistory:
        """It starts when the project first had hours or work here, and leaves out the days of finished dated phases."""
        if (first_s := self._first_s.get(project_id)) is None:
            return DemandHistory()
        left_out, smallest_gpus = self._phases_over.get(project_id, ()), self._smallest_gpus.get(project_id, 0)
        history = past.history(project_id, min(first_s, self._midnight_s), left_out, smallest_gpus)
        starts_s = max(first_s, self._midnight_s)
        if overlaps(left_out, starts_s, self._now_s):
            return history
        today = UsageDay(
            self._now_s - starts_s, self._delivered_today.get(project_id, 0), self._wanted_today.get(project_id, 0)
        )
        return history.extended([today], smallest_gpus)

    def _read_attempts(self, metered: datetime) -> None:
        now_s = self._now_s
        rows = self._wanted_rows(_attempts(self._cluster.pk, metered))
        for project_id, job_class, gpus, protection_s, *moments in rows:
            from_s, protected_s, leave_by_s, ended_at = moments
            if from_s:
                self._add_unmetered(project_id, gpus, from_s, clock.epoch_s(ended_at) if ended_at else now_s)
            if ended_at:
                continue
            protected_s = until_s = protected_s or now_s + protection_s
            if leave_by_s:
                protected_s = until_s = leave_by_s
            elif job_class == Job.Class.BATCH:
                until_s = running_until_s(from_s or now_s, protected_s, now_s)
            self._protected[project_id].append(GpuSpan(now_s, protected_s, gpus))
            self._add_likely(project_id, until_s, gpus, gpus)

    def _read_outside_use(self, metered: datetime) -> None:
        """Runs that Tranche did not start, such as all of those on an observed cluster."""
        rows = self._wanted_rows(_outside_use(self._cluster.pk, metered))
        for project_id, gpus, started_s, until_s, has_ended in rows:
            self._add_unmetered(project_id, gpus, started_s, until_s)
            if not has_ended:
                whole = round(gpus)
                self._add_likely(project_id, running_until_s(started_s, self._now_s, self._now_s), whole, whole)

    def _read_queue(self, projects: Collection[int] | None) -> None:
        for project_id, protection_s, gpus, smallest_gpus in _queue(self._cluster.pk, projects):
            self._add_likely(project_id, self._now_s + protection_s, gpus, smallest_gpus)

    def _read_phases(self, projects: Collection[int] | None) -> None:
        now_s, since_s = self._now_s, self._midnight_s - HISTORY_DAYS * DAY_S
        phases = Phase.objects.filter(budget__cluster=self._cluster, starts_s__lte=now_s, ends_s__gt=since_s).order_by()
        phases = phases if projects is None else phases.filter(budget__account__in=projects)
        dated = defaultdict(list)
        for project_id, starts_s, ends_s, gpu_seconds, kind in phases.values_list("budget__account", *Span._fields):
            self._note_start(project_id, starts_s)
            if kind == Phase.Kind.DATED and (gpu_seconds or ends_s > now_s):
                dated[project_id].append((starts_s, ends_s))
        self._phases_over = {pk: tuple(spans) for pk, spans in dated.items() if all(end <= now_s for _, end in spans)}

    def _wanted_rows(self, rows: Iterable[Any]) -> Iterator[Any]:
        """Runs are read for the whole cluster, because a filter by project would scan all those projects' old jobs."""
        return iter(rows) if self._wanted is None else (row for row in rows if row[0] in self._wanted)

    def _add_unmetered(self, project_id: int, gpus: float, starts_s: int, ends_s: int) -> None:
        starts_s = max(starts_s, self._metered_s)
        gpu_seconds = round(gpus * max(0, min(ends_s, self._now_s) - starts_s))
        self._add_today(project_id, starts_s, gpu_seconds, gpu_seconds)

    def _add_today(self, project_id: int, first_s: int, delivered: int, wanted: int) -> None:
        self._delivered_today[project_id] += delivered
        self._wanted_today[project_id] += wanted
        self._note_start(project_id, first_s)

    def _add_likely(self, project_id: int, until_s: int, gpus: int, smallest_gpus: int) -> None:
        self._likely[project_id].append(GpuSpan(self._now_s, until_s, gpus))
        self._smallest_gpus[project_id] = min(smallest_gpus, self._smallest_gpus.get(project_id, smallest_gpus))

    def _note_start(self, project_id: int, when_s: int) -> None:
        self._first_s[project_id] = min(when_s, self._first_s.get(project_id, when_s))


def _hours(
    cluster_id: int, projects: Collection[int] | None, start: datetime, end: datetime
) -> QuerySet[HourlyUsage, Any]:
    hours = HourlyUsage.objects.filter(cluster=cluster_id, starts_at__gte=start, starts_at__lt=end)
    hours = hours if projects is None else hours.filter(project__in=projects)
    sums = Min("starts_at"), Sum("delivered_gpu_seconds"), Sum("wanted_gpu_seconds")
    return hours.filter(wanted_gpu_seconds__gt=0).values_list("project").annotate(*sums)


def _attempts(cluster_id: int, since: datetime) -> QuerySet[Attempt, Any]:
    """The charged attempts that are running, or that ended after `since`."""
    here = Q(cluster=cluster_id)
    attempts = Attempt.objects.filter(here & Q(ended_at=None) | here & Q(ended_at__gt=since), protection_s__gt=0)
    times = map(bulk.epoch_s_of, ("charged_from", "protected_until", "leave_by"))
    gpus = F("job__replicas") * F("job__gpus_per_replica")
    return attempts.order_by().values_list("job__project", "job__job_class", gpus, "protection_s", *times, "ended_at")


def _outside_use(cluster_id: int, since: datetime) -> QuerySet[OutsideUse, Any]:
    runs = OutsideUse.objects.filter(cluster=cluster_id, until__gt=since).exclude(started_at=None).exclude(project=None)
    gpus = F("gpus") * F("gpu_share")
    return runs.values_list("project", gpus, *map(bulk.epoch_s_of, ("started_at", "until")), "has_ended")


def _queue(cluster_id: int, projects: Collection[int] | None) -> QuerySet[Job, Any]:
    queued = Job.objects.filter(cluster=cluster_id, state=Job.State.QUEUED, node_test=None)
    queued = queued if projects is None else queued.filter(project__in=projects, ended_at=None)
    gpus = F("replicas") * F("gpus_per_replica")
    charged = queued.exclude(job_class=Job.Class.FREE).order_by()
    return charged.values_list("project", "min_runtime_s").annotate(all=Sum(gpus), smallest=Min(gpus))
