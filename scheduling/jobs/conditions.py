"""Blocked jobs: each stays out of the queue until its dependencies, its earliest start and its array's limit allow.

Nothing goes through all blocked jobs. A change that can unblock one sets a `check_at`, and a cycle reads only those.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone

from budgets import clock
from budgets.units import counted
from scheduling.jobs import lifecycle, lookup, notifications
from scheduling.jobs.lifecycle import JobTransition
from scheduling.jobs.progress import JobProgress, progress_of
from scheduling.models import Cluster, Dependency, Job, JobNote

CHECKS_AT_ONCE = 1000
NAMED_DEPENDENCIES = 4
_OUT_OF_THE_QUEUE = (Job.State.BLOCKED, Job.State.HELD)
_COLUMNS = ("state", "project", "array", "not_before", "max_running")

Needs = Sequence[tuple[JobProgress, str]]
"""What a job depends on, each with the kind of its dependency."""


def check_due() -> None:
    """Act on what has happened since the last call. The caller holds no lock."""
    now = clock.now()
    while due := list(Job.objects.filter(check_at__lte=now).only(*_COLUMNS)[:CHECKS_AT_ONCE]):
        _check(due, now)


@transaction.atomic
def _check(due: Sequence[Job], now: datetime) -> None:
    concerned = _concerned_by(due)
    if clusters := list(Cluster.objects.filter(eligible_jobs__in=concerned).distinct()):
        lookup.lock_clusters(clusters)
        text = "It has joined the queue."
        JobNote.objects.bulk_create(JobNote(job=job, code="unblocked", text=text) for job in settle(concerned))
    for state in {job.state for job in due}:
        # A job whose state has changed since it was read stays due.
        checked = Job.objects.filter(pk__in=[job.pk for job in due if job.state == state], state=state)
        checked.update(check_at=None)
        if state == Job.State.BLOCKED:
            checked.filter(not_before__gt=now).update(check_at=F("not_before"))


def _concerned_by(due: Sequence[Job]) -> QuerySet[Job]:
    """Those jobs themselves, the others of an array with a limit, and the dependants of what has ended."""
    ended = [job for job in due if job.state not in Job.LIVE]
    dependants = Dependency.objects.filter(on__in={number for job in ended for number in (job.pk, job.array)} - {None})
    ids = [*dependants.values_list("job", flat=True), *(job.pk for job in due if job.state in _OUT_OF_THE_QUEUE)]
    arrays = {job.array for job in due if job.max_running}
    return Job.objects.filter(Q(pk__in=ids) | Q(array__in=arrays), state__in=_OUT_OF_THE_QUEUE)


def block_again(released: Sequence[Job]) -> None:
    """Released jobs that have conditions must meet them first. The caller holds their locks."""
    with_any = Q(dependencies__isnull=False) | Q(not_before__isnull=False) | Q(max_running__isnull=False)
    ids = set(Job.objects.filter(with_any, pk__in=[job.pk for job in released]).values_list("pk", flat=True))
    lifecycle.move([job for job in released if job.pk in ids], JobTransition.BLOCK, clock.now())
    settle(Job.objects.filter(pk__in=ids))


def settle(jobs: QuerySet[Job]) -> list[Job]:
    """End those that can never run, and queue and return those that are free to. The caller holds their locks."""
    now, waiting = clock.now(), list(jobs.filter(state__in=_OUT_OF_THE_QUEUE).order_by("pk").only(*_COLUMNS))
    needs = _needs_of(waiting)
    doomed = defaultdict[str, list[Job]](list)
    for job in waiting:
        if reason := _why_never(needs[job.pk]):
            doomed[reason].append(job)
    for reason, group in doomed.items():
        _drop(group, reason, now)
    blocked = (job for job in waiting if job.state == Job.State.BLOCKED)
    ready = _within_limits([job for job in blocked if not _awaited(needs[job.pk], job.not_before, now)])
    lifecycle.move(ready, JobTransition.UNBLOCK, now)
    return ready


def _needs_of(jobs: Collection[Job]) -> defaultdict[int, list[tuple[JobProgress, str]]]:
    rows = list(Dependency.objects.filter(job__in=jobs).order_by("on_id").values_list("job", "on", "kind"))
    progress, needs = progress_of({on for _, on, _ in rows}), defaultdict(list)
    for job_id, on, kind in rows:
        needs[job_id].append((progress[on], kind))
    return needs


def _why_never(needs: Needs) -> str:
    causes = filter(None, (progress.rules_out(kind) for progress, kind in needs))
    return next((f"It can never run, because {cause}." for cause in causes), "")


def _drop(jobs: Sequence[Job], reason: str, now: datetime) -> None:
    """End these jobs, and with them all that need their success, so that a long chain takes one step."""
    following = defaultdict[int, list[int]](list)
    is_in_reach = Q(job__project__in={job.project_id for job in jobs}, job__ended_at=None)
    for on, job_id in Dependency.objects.filter(is_in_reach, kind=Dependency.Kind.SUCCESS).values_list("on", "job"):
        following[on].append(job_id)
    ids = [job.pk for job in jobs]
    for pk in ids:
        ids += following.pop(pk, ())
    dropped = list(Job.objects.filter(pk__in=set(ids), state__in=_OUT_OF_THE_QUEUE).only(*_COLUMNS))
    lifecycle.move(dropped, JobTransition.WITHDRAW, now, reason)
    notifications.notify_of_dropped(jobs, reason)


def _within_limits(ready: Sequence[Job]) -> list[Job]:
    """A job counts towards its array's limit from when it joins the queue, so a preempted one keeps its turn."""
    limited = Job.objects.filter(array__in={job.array for job in ready if job.max_running})
    active = limited.filter(state__in=(Job.State.QUEUED, Job.State.RUNNING)).values_list("array").annotate(Count("pk"))
    counts, allowed = Counter(dict(active.order_by())), []
    for job in ready:
        counts[job.array] += 1
        if not job.max_running or counts[job.array] <= job.max_running:
            allowed.append(job)
    return allowed


def why_blocked(job: Job) -> str:
    if not (text := waiting_for(_needs_of([job])[job.pk], job.not_before)) and job.max_running:
        return f"Its array runs {counted(job.max_running, 'job')} at a time, and its turn has not come."
    return text or "It is about to join the queue."


def waiting_for(needs: Needs, not_before: datetime | None, steps: Iterable[str] = ()) -> str:
    """What keeps a job out of the queue, as a sentence. `steps` are its waits for jobs that have no number yet."""
    if never := _why_never(needs):
        return never
    awaited = [*steps, *_awaited(needs, not_before, clock.now())]
    more = [f"{len(awaited) - NAMED_DEPENDENCIES:,} more conditions are met"] * (len(awaited) > NAMED_DEPENDENCIES)
    return f"It joins the queue when {' and '.join(awaited[:NAMED_DEPENDENCIES] + more)}." if awaited else ""


def _awaited(needs: Needs, not_before: datetime | None, now: datetime) -> list[str]:
    is_early = not_before and not_before > now
    awaited = [f"it is {timezone.localtime(not_before):%-d %b %Y, %H:%M %Z}"] if is_early else []
    return awaited + [progress.awaited(kind) for progress, kind in needs if not progress.meets(kind)]
