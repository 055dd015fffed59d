"""Changing where jobs stand: holding, releasing, priorities and shorter protection, for one job or for many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from django.db import transaction
from django.db.models import Max

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Account, User
from budgets.units import format_duration
from scheduling.clusters.inventory import find_cluster
from scheduling.cycle.triggers import nudge
from scheduling.jobs import actions
from scheduling.jobs.admission import Fits
from scheduling.jobs.spec import MAX_PRIORITY
from scheduling.models import Cluster, Job, JobNote

MAX_AT_ONCE = 1000
NAMED_SKIPPED = 3


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    PRIORITY = "priority"


_FROM = {Action.HOLD: [Job.State.QUEUED], Action.RELEASE: [Job.State.HELD]}
_DONE = {Action.CANCEL: "Cancelled", Action.HOLD: "Held", Action.RELEASE: "Released"}


@dataclass(frozen=True)
class Outcome:
    action: Action
    changed: list[int]
    left_in: Mapping[int, str]
    """The state of each job that was in no state for it."""

    @property
    def skipped(self) -> list[int]:
        return sorted(self.left_in)

    @property
    def summary(self) -> str:
        count, named = len(self.changed), self.skipped[:NAMED_SKIPPED]
        text = f"{_DONE.get(self.action, 'Changed the priority of')} {count:,} job{'s' * (count != 1)}."
        if not named:
            return text
        more = [f"and {len(self.left_in) - len(named):,} more"] * (len(self.left_in) > len(named))
        return f"{text} Not changed: {', '.join([*(f'job {pk} ({self.left_in[pk]})' for pk in named), *more])}."


@transaction.atomic
def act(
    *, actor: User, action: Action, job_ids: Sequence[int], priority: int | None = None, state: str = ""
) -> Outcome:
    """If the actor may not change one of the jobs, none is changed. With a `state`, jobs in another are skipped."""
    access, chosen = Access(actor), _locked(job_ids)
    if action is Action.PRIORITY:
        _check_priority(priority)
    may = actions.may_cancel if action is Action.CANCEL else actions.may_control
    if foreign := [job.pk for job in chosen if not may(access, job)]:
        raise Forbidden(f"Only its owner or a manager of its project can change job {foreign[0]}. Nothing was changed.")
    fit = [job for job in chosen if job.state in _FROM.get(action, Job.LIVE) and state in ("", job.state)]
    ids = [job.pk for job in fit]
    rows, said = Job.objects.filter(pk__in=ids), f"{_DONE.get(action, f'Set to {priority}')} by {actor}."
    match action:
        case Action.CANCEL:
            rows.exclude(state=Job.State.RUNNING).update(
                state=Job.State.CANCELLED, ended_at=clock.now(), end_reason=said
            )
            for job in fit:
                if job.state == Job.State.RUNNING:
                    actions.end(job, said)
        case Action.HOLD:
            rows.update(state=Job.State.HELD, queued_at=None)
        case Action.RELEASE:
            rows.update(state=Job.State.QUEUED, queued_at=clock.now())
        case Action.PRIORITY:
            rows.update(priority=priority)
    if action is not Action.CANCEL:
        _note(ids, _DONE.get(action, "priority").lower(), said)
    return Outcome(action, ids, {job.pk: job.state for job in set(chosen) - set(fit)})


def act_on_one(*, actor: User, action: Action, job: Job, priority: int | None = None) -> Job:
    outcome = act(actor=actor, action=action, job_ids=[job.pk], priority=priority)
    job.refresh_from_db()
    if outcome.skipped and job.state != {Action.HOLD: Job.State.HELD, Action.RELEASE: Job.State.QUEUED}.get(action):
        only = {Action.HOLD: "a waiting job can be held", Action.RELEASE: "a held job can be released"}
        raise Conflict(f"Job {job.pk} is {job.state}, and only {only.get(action, 'an unfinished job has a priority')}.")
    return job


def members_of(array: int) -> list[int]:
    if members := list(Job.objects.filter(array=array).values_list("pk", flat=True)):
        return members
    raise Refusal(f"There is no array {array}.", field="array")


@transaction.atomic
def change(
    *,
    actor: User,
    job: Job,
    priority: int | None = None,
    min_runtime_s: int | None = None,
    clusters: Sequence[str] = (),
) -> Job:
    """A job that waits keeps its place when its protection is shortened, or when it is allowed on more clusters.

    All the changes are made, or none.
    """
    access, more = Access(actor), [find_cluster(name) for name in clusters]
    [job] = _locked([job.pk], more)
    actions.require_control(access, job)
    added = sorted(set(more) - set(job.clusters.all()), key=str)
    is_shortened = min_runtime_s not in (None, job.min_runtime_s)
    if (added or is_shortened) and job.state not in actions.WAITING:
        terms = " and ".join(["minimum runtime"] * is_shortened + ["clusters"] * bool(added))
        raise Conflict(
            f"Job {job.pk} is {job.state}, and only a waiting job's {terms} can be changed. Nothing was changed.",
            field="min_runtime_s" if is_shortened else "clusters",
        )
    if added and job.key:
        raise Refusal(f"It was submitted in {job.cluster} itself, and can run nowhere else.", field="clusters")
    if min_runtime_s is not None and is_shortened:
        if not 0 < min_runtime_s < job.min_runtime_s:
            raise Refusal("Protection can only be shortened. For other terms, replace the job.", field="min_runtime_s")
        job.min_runtime_s = min_runtime_s
        _note([job.pk], "shortened", f"Protection cut to {format_duration(min_runtime_s)} by {actor}.")
    for cluster in added:
        job.clusters.add(Fits(access.tree).of(job, cluster).cluster)
        _note([job.pk], "widened", f"Allowed on {cluster} too by {actor}.")
    job.save(update_fields=["min_runtime_s", "protection_grant"])
    if priority not in (None, job.priority):
        return act_on_one(actor=actor, action=Action.PRIORITY, job=job, priority=priority)
    return job


@transaction.atomic
def reorder(*, actor: User, project: Account, job_ids: Sequence[int]) -> None:
    """Put these waiting jobs first in their project, in this order, by giving them priorities above the rest."""
    Access(actor).require_manager(project)
    chosen = {job.pk: job for job in _locked(job_ids)}
    if foreign := [pk for pk, job in chosen.items() if job.project_id != project.pk]:
        raise Refusal(f"Job {foreign[0]} is not one of {project}.", field="jobs")
    waiting = [chosen[pk] for pk in dict.fromkeys(job_ids) if chosen[pk].state == Job.State.QUEUED]
    others = project.jobs.filter(ended_at=None, state=Job.State.QUEUED).exclude(pk__in=list(chosen))
    lowest = others.aggregate(top=Max("priority", default=-1))["top"] + 1
    moved = [(job, priority) for priority, job in enumerate(reversed(waiting), lowest) if job.priority != priority]
    for job, priority in moved:
        job.priority = priority
    Job.objects.bulk_update([job for job, _ in moved], ["priority"], batch_size=200)
    JobNote.objects.bulk_create(
        JobNote(job=job, code="priority", text=f"Set to {priority} by {actor}, who reordered the project's queue.")
        for job, priority in moved
    )
    if moved:
        audit.record(actor, "queue.reorder", project)


def _check_priority(priority: int | None) -> None:
    if priority is None or abs(priority) > MAX_PRIORITY:
        raise Refusal(f"Priority must lie between {-MAX_PRIORITY:,} and {MAX_PRIORITY:,}.", field="priority")


def _note(job_ids: Sequence[int], code: str, text: str) -> None:
    JobNote.objects.bulk_create(JobNote(job_id=pk, code=code, text=text) for pk in job_ids)


def _locked(job_ids: Sequence[int], more: Sequence[Cluster] = ()) -> list[Job]:
    """The jobs as they are once every cluster that could start or end them is held."""
    if not 1 <= len(job_ids) <= MAX_AT_ONCE:
        raise Refusal(f"Choose between 1 and {MAX_AT_ONCE:,} jobs.", field="jobs")
    clusters = {*Cluster.objects.filter(eligible_jobs__in=job_ids).distinct(), *more}
    for cluster in sorted(clusters, key=lambda cluster: cluster.pk):
        cluster.lock()
    nudge(cluster.pk for cluster in clusters)
    found = Job.objects.select_related("project").in_bulk(job_ids)
    if missing := set(job_ids) - found.keys():
        raise Refusal(f"There is no job {min(missing)}.", field="jobs")
    return [found[pk] for pk in sorted(found)]
