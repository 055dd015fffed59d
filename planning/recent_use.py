"""What each project has lately used, been owed and queued for on a cluster."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Max, Min, Sum

from budgets import clock
from budgets.entitlement import passed
from budgets.provisional import entitled_spans
from budgets.units import HOUR_S
from scheduling import bulk
from scheduling.models import Cluster, ClusterUsage, DailyUsage
from scheduling.models.usage import FIGURES

LOOKS_BACK = timedelta(days=28)
ENOUGH_HISTORY = timedelta(days=14)


@dataclass(frozen=True)
class ProjectUse:
    """GPU-seconds, at the recent rate, over the time that is being planned."""

    entitled: int = 0
    used: int = 0
    could_not_get: int = 0
    queued: int = 0
    """What waited beyond its entitlement."""


@dataclass(frozen=True)
class RecentUse:
    since: datetime
    until: datetime
    by_project: dict[int, ProjectUse]

    @property
    def missing_share(self) -> float:
        """How far the record falls short of enough history, from 0 to 1."""
        return max(0, 1 - (self.until - self.since) / ENOUGH_HISTORY)


def recent_use_of(cluster: Cluster, over_s: int) -> RecentUse | None:
    """From the latest four weeks in which the cluster had any demand, live or imported."""
    busy = ClusterUsage.objects.filter(cluster=cluster, wanted_gpu_seconds__gt=0)
    hours = busy.aggregate(first=Min("starts_at"), last=Max("starts_at"))
    if hours["first"] is None:
        return None
    until = min(clock.now(), hours["last"] + timedelta(hours=1))
    since = max(hours["first"], clock.start_of_day_at(until - LOOKS_BACK))
    since_s, until_s = clock.epoch_s(since), clock.epoch_s(until)
    entitled = Counter[int]()
    for project, (starts_s, ends_s, held, _) in entitled_spans(cluster, since, until):
        entitled[project] += passed(starts_s, ends_s, held, until_s) - passed(starts_s, ends_s, held, since_s)
    days = DailyUsage.objects.filter(cluster=cluster, starts_at__gte=clock.start_of_day_at(since))
    usage = {row[0]: row[1:] for row in days.values_list("project").annotate(*map(Sum, FIGURES[:3]))}
    outside, scale = _waited_outside(cluster, since, until), over_s / max(HOUR_S, until_s - since_s)
    by_project = {}
    for project in entitled.keys() | usage.keys() | outside.keys():
        wanted, owed, used = usage.get(project, (0, 0, 0))
        figures = entitled[project], used, max(0, owed - used), max(0, wanted - max(owed, used)) + outside[project]
        by_project[project] = ProjectUse(*(round(figure * scale) for figure in figures))
    return RecentUse(since, until, by_project)


def _waited_outside(cluster: Cluster, since: datetime, until: datetime) -> Counter[int]:
    """Usage leaves out the time that work spent in another scheduler's queue."""
    runs = cluster.outside_uses.filter(until__gte=since, submitted_at__range=(since, until), project__isnull=False)
    waited = Counter[int]()
    times = map(bulk.epoch_s_of, ("submitted_at", "started_at", "until"))
    rows = runs.values_list("project", "gpus", "gpu_share", *times)
    for project, gpus, gpu_share, submitted_s, started_s, until_s in rows.iterator():
        waited[project] += gpus * int(gpu_share * max(0, (started_s or until_s) - submitted_s))
    return waited
