"""Cancelling, holding and releasing jobs, and setting their priority: for one job or for many."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from django.db import transaction

from budgets import clock
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import User
from scheduling.jobs import admission, conditions, lifecycle, lookup, permissions
from scheduling.jobs.fields import MAX_PRIORITY
from scheduling.jobs.lifecycle import JobTransition
from scheduling.launcher_protocol import feed
from scheduling.models import Cluster, Decision, Job, JobNote

NAMED_SKIPPED = 3


class Action(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    PRIORITY = "priority"


_TRANSITIONS = {Action.HOLD: JobTransition.HOLD, Action.RELEASE: JobTransition.RELEASE}
_DONE = {Action.CANCEL: "Cancelled", Action.HOLD: "Held", Action.RELEASE: "Released"}


@dataclass(frozen=True)
class BulkResult:
    action: Action
    changed: list[int]
    skipped_states: Mapping[int, str]
    """By job, the state that ruled the action out."""
    stopping: int = 0
    """How many of the cancelled jobs still hold their GPUs."""

    @property
    def skipped(self) -> list[int]:
        return sorted(self.skipped_states)

    @property
    def summary(self) -> str:
        count, named = len(self.changed), self.skipped[:NAMED_SKIPPED]
        text = f"{_DONE.get(self.action, 'Changed the priority of')} {count:,} job{'s' * (count != 1)}."
        if self.stopping:
            which = "It" if count == 1 else "Each" if count == self.stopping else "One that is running"
            text += f" {which} ends when its launcher has stopped it."
        if not named:
            return text
        more = [f"and {len(self.skipped_states) - len(named):,} more"] * (len(self.skipped_states) > len(named))
        return f"{text} Not changed: {', '.join([*(f'job {pk} ({self.skipped_states[pk]})' for pk in named), *more])}."


@transaction.atomic
def cancel(*, actor: User, job: Job) -> Job:
    """A waiting job ends at once; a running one is killed, and ends when its launcher says so."""
    if not permissions.may_cancel(Access(actor), job):
        raise Forbidden("Only its owner, a manager of its project or an operator can cancel a job.")
    return cancel_with_reason(job, f"Cancelled by {actor}.")


def cancel_with_reason(job: Job, why: str) -> Job:
    """It checks no permission. Cancelling a job twice is harmless."""
    lookup.lock_job(job)
    if job.state in Job.LIVE:
        _cancel([job], why)
    elif job.state != Job.State.CANCELLED:
        raise Conflict(f"Job {job.pk} has already ended: it is {job.state}.")
    return job


@transaction.atomic
def act_on_many(
    *, actor: User, action: Action, job_ids: Sequence[int], priority: int | None = None, state: str = ""
) -> BulkResult:
    """If the actor may not change one of the jobs, none is changed. With a `state`, jobs in another are skipped."""
    access, chosen = Access(actor), lookup.lock_jobs(job_ids)
    if action is Action.PRIORITY and priority is None:
        raise Refusal("Give the new priority, as a whole number.", field="priority")
    if abs(priority or 0) > MAX_PRIORITY:
        raise Refusal(f"Priority must lie between {-MAX_PRIORITY:,} and {MAX_PRIORITY:,}.", field="priority")
    may = permissions.may_cancel if action is Action.CANCEL else permissions.may_control
    if foreign := [job.pk for job in chosen if not may(access, job)]:
        raise Forbidden(f"Only its owner or a manager of its project can change job {foreign[0]}. Nothing was changed.")
    transition = _TRANSITIONS.get(action)
    sources = lifecycle.JOB_TRANSITIONS[transition].sources if transition else Job.LIVE
    jobs = [job for job in chosen if job.state in sources and state in ("", job.state)]
    ids, text = [job.pk for job in jobs], f"{_DONE.get(action, f'Set to {priority}')} by {actor}."
    if action is Action.CANCEL:
        _cancel(jobs, text)
    else:
        if action is Action.RELEASE:
            admission.check_release(jobs)
        if transition:
            lifecycle.move(jobs, transition, clock.now())
            if action is Action.RELEASE:
                conditions.block_again(jobs)
        else:
            Job.objects.filter(pk__in=ids).update(priority=priority)
        code = _DONE.get(action, "priority").lower()
        JobNote.objects.bulk_create(JobNote(job_id=pk, code=code, text=text) for pk in ids)
    stopping = sum(job.state == Job.State.RUNNING for job in jobs) if action is Action.CANCEL else 0
    return BulkResult(action, ids, {job.pk: job.state for job in set(chosen) - set(jobs)}, stopping)


def act_on_one(*, actor: User, action: Action, job: Job, priority: int | None = None) -> Job:
    """Holding a held job, or releasing a queued one, is harmless."""
    result = act_on_many(actor=actor, action=action, job_ids=[job.pk], priority=priority)
    job.refresh_from_db()
    if result.skipped and not (action in _TRANSITIONS and job.state in Job.WAITING):
        only = {Action.HOLD: "a waiting job can be held", Action.RELEASE: "a held job can be released"}
        raise Conflict(f"Job {job.pk} is {job.state}, and only {only.get(action, 'an unfinished job has a priority')}.")
    return job


def _cancel(jobs: Sequence[Job], why: str) -> None:
    """The jobs are unfinished, and the caller holds the locks of their clusters."""
    now, running = clock.now(), [job for job in jobs if job.state == Job.State.RUNNING]
    lifecycle.move([job for job in jobs if job.state in Job.WAITING], JobTransition.WITHDRAW, now, why)
    kills: dict[int, list[Decision]] = defaultdict(list)
    for kill in lifecycle.cancel_running(running, now, why):
        kills[kill.attempt.cluster_id].append(kill)
    for cluster in Cluster.objects.filter(pk__in=kills):
        feed.append(cluster, kills[cluster.pk])
