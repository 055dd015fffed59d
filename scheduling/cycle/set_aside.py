"""A job that makes the cycle fail is left out of it for a few minutes, so that all other jobs go on.

A waiting job that is set aside keeps its place. A running one keeps running, and its GPUs count as taken.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count

from budgets import clock
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.cycle import watchdog
from scheduling.models import Cluster, Job, JobNote, SetAside

TRIED_AGAIN_AFTER = timedelta(minutes=5)
MAX_SEARCHES_PER_OWNER = 3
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

    def first_to_fail(jobs: list[int]) -> int:
        """Admit the jobs in this order, and return the one with which the cycle begins to fail."""
        return jobs[bisect_left(range(1, len(jobs)), True, key=lambda kept: fails_without(jobs[kept:]))]

    suspect = first_to_fail([*waiting, *running])
    if suspect in waiting or not fails_without([suspect]):
        return suspect
    return first_to_fail([*running, *waiting])


@transaction.atomic
def set_aside(cluster: Cluster, causes: Mapping[int, str]) -> None:
    """`causes` says for each job what went wrong. Its owner and the operators are told the first time."""
    cluster.lock()
    until = clock.now() + TRIED_AGAIN_AFTER
    _record(cluster, causes, until)
    if others := _jobs_of_owners_with_many_faults(cluster):
        _record(cluster, dict.fromkeys(others, "Several of its owner's jobs have stopped the scheduler."), until)


def _jobs_of_owners_with_many_faults(cluster: Cluster) -> list[int]:
    """These are set aside unchecked, because bisecting for each job of a faulty array would take hours."""
    aside = cluster.set_aside.in_force().filter(job__state=Job.State.QUEUED).order_by()
    counts = aside.values_list("job__owner", "job__project").annotate(jobs=Count("pk"))
    groups = counts.filter(jobs__gte=MAX_SEARCHES_PER_OWNER)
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
        _notify(cluster, {row.job_id: row.reason.text for row in first_time})


def _notify(cluster: Cluster, reasons: Mapping[int, str]) -> None:
    """The operators get one message about all the jobs, and each owner one about their own."""

    def news(job_ids: list[int]) -> str:
        return f"has set aside job {job_ids[0]}" + f" and {len(job_ids) - 1:,} more" * (len(job_ids) > 1)

    first = min(reasons)
    watchdog.notify_of(cluster, news(sorted(reasons)), f"{reasons[first]} All other jobs go on.", f"set-aside:{first}")
    by_owner = defaultdict(list)
    for job_id, owner in Job.objects.filter(pk__in=reasons).order_by("pk").values_list("pk", "owner"):
        by_owner[owner].append(job_id)
    for owner, job_ids in by_owner.items():
        title, text = (
            f"The scheduler of {cluster} {news(job_ids)}",
            f"{reasons[job_ids[0]]} The operators have been told.",
        )
        notify(None, [Message(Topic.FLEET, title, text, f"/jobs/{job_ids[0]}/", [owner], to_webhooks=False)])
