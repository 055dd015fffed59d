"""Keeping a job's fault to that job: the cycle leaves it out for a few minutes, and goes on with the rest.

A waiting job that is set aside keeps its place. A running one keeps running, and its GPUs count as taken.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count

from budgets import clock
from scheduling.cycle import health
from scheduling.models import Cluster, Job, JobNote, SetAside

TRIED_AGAIN_AFTER = timedelta(minutes=5)
LIKE_FAULTS = 3
"""Once so many of a person's waiting jobs in a project are set aside, the others follow without a search."""


def find_culprit(cluster: Cluster, fails_without: Callable[[Collection[int]], bool]) -> int | None:
    """The job that makes the cycle fail, found by bisection. None if it fails even without any job.

    A fault can need two jobs, such as a victim and the job that preempts it. Then the running one is blamed if the
    cycle passes without it, because that holds up nobody.
    """
    running = list(cluster.attempts.filter(ended_at=None).order_by("job").values_list("job", flat=True))
    waiting = list(Job.objects.queued_on(cluster).order_by("pk").values_list("pk", flat=True))
    if fails_without([*running, *waiting]):
        return None

    def last_needed(jobs: list[int]) -> int:
        return jobs[bisect_left(range(1, len(jobs)), True, key=lambda kept: fails_without(jobs[kept:]))]

    suspect = last_needed([*waiting, *running])
    if suspect in waiting or not fails_without([suspect]):
        return suspect
    return last_needed([*running, *waiting])


@transaction.atomic
def set_aside(cluster: Cluster, causes: Mapping[int, str]) -> None:
    """`causes` says for each job what went wrong. Its owner and the operators are told the first time."""
    cluster.lock()
    until = clock.now() + TRIED_AGAIN_AFTER
    _record(cluster, causes, until)
    if others := _waiting_beside_many(cluster):
        _record(cluster, dict.fromkeys(others, "Several of its owner's jobs have stopped the scheduler."), until)


def _waiting_beside_many(cluster: Cluster) -> list[int]:
    """Finding the thousand faulty jobs of an array one by one would stop the cluster for hours."""
    aside = cluster.set_aside.in_force().filter(job__state=Job.State.QUEUED).order_by()
    groups = aside.values_list("job__owner", "job__project").annotate(jobs=Count("pk")).filter(jobs__gte=LIKE_FAULTS)
    others = Job.objects.queued_on(cluster).exclude(pk__in=aside.values("job")).values_list("pk", flat=True)
    return [pk for owner, project, _ in groups for pk in others.filter(owner=owner, project=project)]


def _record(cluster: Cluster, causes: Mapping[int, str], until: datetime) -> None:
    new = causes.keys() - set(cluster.set_aside.values_list("job", flat=True))
    rows = [SetAside(cluster=cluster, job_id=job_id, cause=cause, until=until) for job_id, cause in causes.items()]
    SetAside.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["cluster", "job"], update_fields=["cause", "until"]
    )
    if first_time := [row for row in rows if row.job_id in new]:
        notes = (JobNote(job_id=row.job_id, code=row.reason.code, text=row.reason.text) for row in first_time)
        JobNote.objects.bulk_create(notes)
        health.tell_of_set_aside(cluster, first_time)
