"""What people do to a job after it has been submitted."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction

from budgets import clock
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import User
from budgets.units import format_duration, format_gpu_hours
from scheduling.clusters.contracts import Contracts
from scheduling.cycle import snapshot
from scheduling.cycle.triggers import nudge
from scheduling.engine import Reason
from scheduling.jobs.admission import Fit, Fits
from scheduling.launcher import feed
from scheduling.models import Attempt, Cluster, Job, JobNote

WAITING = (Job.State.QUEUED, Job.State.HELD)


def find_job(job_id: int, *, field: str) -> Job:
    if job := Job.objects.filter(pk=job_id).first():
        return job
    raise Refusal(f"There is no job {job_id}.", field=field)


def may_control(access: Access, job: Job) -> bool:
    return job.owner_id == access.user.pk or access.manages(job.project)


def require_control(access: Access, job: Job) -> None:
    if not may_control(access, job):
        raise Forbidden("Only its owner or a manager of its project can change a job.")


def may_cancel(access: Access, job: Job) -> bool:
    return may_control(access, job) or access.is_operator


def may_replace(access: Access, job: Job) -> bool:
    """Anybody else would take the job over, and lack its environment."""
    return job.owner_id == access.user.pk and not job.key


def may_see_details(access: Access, job: Job) -> bool:
    """Its command, environment and logs are for its project alone."""
    return job.owner_id == access.user.pk or access.belongs_to(job.project)


@transaction.atomic
def cancel(*, actor: User, job: Job) -> Job:
    """A waiting job ends at once; a running one is killed, and ends when its launcher says so."""
    if not may_cancel(Access(actor), job):
        raise Forbidden("Only its owner, a manager of its project or an operator can cancel a job.")
    return end(job, f"Cancelled by {actor}.")


def end(job: Job, why: str) -> Job:
    reason, attempt = Reason("cancelled", why), lock(job)
    if job.state == Job.State.CANCELLED or (attempt and attempt.outcome == Attempt.Outcome.CANCELLED):
        return job
    if job.state not in Job.LIVE:
        raise Conflict(f"Job {job.pk} has already ended: it is {job.state}.")
    job.end_reason = reason.text
    if attempt:
        attempt.outcome = Attempt.Outcome.CANCELLED
        feed.append(attempt.cluster, [feed.kill(attempt, clock.now(), reason)])
    else:
        job.state, job.ended_at = Job.State.CANCELLED, clock.now()
    job.save(update_fields=["state", "ended_at", "end_reason"])
    return job


@transaction.atomic
def renew(*, actor: User, job: Job, protection_s: int | None = None) -> Job:
    """Protect a session afresh from now, if its project would win the GPUs again."""
    require_control(access := Access(actor), job)
    attempt = lock(job)
    if job.job_class != Job.Class.SESSION:
        raise Refusal(f"Only a session is renewed, and job {job.pk} is a {job.job_class} job.")
    attempt = _settled(job, attempt)
    protection_s = job.min_runtime_s if protection_s is None else protection_s
    limit_s = Contracts(attempt.cluster).of(job.project_id).session_limit_s
    if protection_s > limit_s:
        raise Refusal(f"A session is renewed for at most {format_duration(limit_s)}.", field="protection_s")
    state = snapshot.load(attempt.cluster)
    until = state.now + timedelta(seconds=protection_s)
    if attempt.protected_until and until <= attempt.protected_until:
        raise Refusal("It is protected for at least that long already.", field="protection_s")
    if objection := state.engine.consider_renewal(job.pk, protection_s, state.snapshot.now):
        raise Conflict(objection.text)
    attempt.protected_until = until
    attempt.save(update_fields=["protected_until"])
    text = f"Renewed by {actor} for {format_duration(protection_s)}."
    _note_with_cost(job, "renewed", text, protection_s, [Fits(access.tree).on(job.project, attempt.cluster)])
    return job


@transaction.atomic
def upgrade(*, actor: User, job: Job, min_runtime_s: int) -> Job:
    """Make a free job a batch job. One that runs stays where it is, if it would win those GPUs as a new job."""
    require_control(access := Access(actor), job)
    attempt = lock(job)
    if job.job_class != Job.Class.FREE:
        raise Refusal(f"Only a free job is upgraded, and job {job.pk} is a {job.job_class} job.")
    if min_runtime_s <= 0:
        raise Refusal("A batch job needs a minimum runtime.", field="min_runtime_s")
    now = clock.now()
    job.job_class, job.min_runtime_s = Job.Class.BATCH, min_runtime_s
    fits = Fits(access.tree)
    checked = [fits.of(job, cluster) for cluster in job.clusters.all()]
    if job.state in WAITING:
        job.queued_at = job.queued_at and max(now, job.queued_at)
    else:
        attempt = _settled(job, attempt)
        state = snapshot.load(attempt.cluster)
        if objection := state.engine.consider_upgrade(job.pk, min_runtime_s, state.snapshot.now):
            raise Conflict(objection.text)
        attempt.charged_from = attempt.charged_until = state.now
        attempt.protection_s, attempt.notice_s = min_runtime_s, Contracts(attempt.cluster).of(job.project_id).notice_s
        attempt.protected_until = state.now + timedelta(seconds=min_runtime_s)
        attempt.save()
    job.save(update_fields=["job_class", "min_runtime_s", "protection_grant", "queued_at"])
    text = f"Upgraded by {actor} to a batch job, charged from now and protected for {format_duration(min_runtime_s)}."
    where = [fit for fit in checked if attempt is None or fit.cluster == attempt.cluster]
    _note_with_cost(job, "upgraded", text, min_runtime_s, where)
    return job


def _note_with_cost(job: Job, code: str, text: str, protection_s: int, fits: Sequence[Fit]) -> None:
    cost = job.gpus * protection_s
    granted = cost * (job.state == Job.State.RUNNING)
    warnings = filter(None, (fit.budget_warning(cost, max(0, fit.committed_gpu_seconds - granted)) for fit in fits))
    text = " ".join([text, f"That protection costs {format_gpu_hours(cost)}.", *warnings])
    JobNote.objects.create(job=job, code=code, text=text)


@transaction.atomic
def report_checkpoint(*, actor: User, job: Job) -> Job:
    """A job that has just saved its work loses least if it is preempted, and a fault refunds back to here."""
    require_control(Access(actor), job)
    attempt = lock(job)
    if attempt is None:
        raise Conflict(f"Job {job.pk} is not running.")
    attempt.note_checkpoint(clock.now())
    attempt.save(update_fields=["checkpointed_at", "checkpoints"])
    return job


def hand_over(jobs: Sequence[Job], successor: Access, actor: User) -> None:
    """Give unfinished jobs another owner. The caller holds the locks of their clusters."""
    for job in jobs:
        if not successor.belongs_to(job.project):
            raise Refusal(
                f"{successor.user} is not a member of {job.project}, where job {job.pk} runs.", field="successor"
            )
    notes = []
    for job in jobs:
        notes.append(
            JobNote(job=job, code="handed-over", text=f"Handed over by {actor}, from {job.owner} to {successor.user}.")
        )
        job.owner = successor.user
    Job.objects.filter(pk__in=[job.pk for job in jobs]).update(owner=successor.user)
    JobNote.objects.bulk_create(notes)


def lock(job: Job) -> Attempt | None:
    """Hold every cluster that could start or end the job, read it afresh, and return its live attempt."""
    clusters: dict[int, Cluster] = {cluster.pk: cluster for cluster in job.clusters.order_by("pk")}
    for cluster in clusters.values():
        cluster.lock()
    nudge(clusters)
    job.refresh_from_db()
    attempt = job.attempts.filter(ended_at=None).first()
    if attempt:
        attempt.cluster = clusters[attempt.cluster_id]
    return attempt


def _settled(job: Job, attempt: Attempt | None) -> Attempt:
    if attempt is None or attempt.started_at is None:
        raise Conflict(f"Job {job.pk} is not running.")
    if attempt.leave_by:
        raise Conflict(f"Job {job.pk} has been given notice already.")
    if halt := attempt.cluster.halt:
        raise Conflict(f"{halt.text} No more protection is granted there for now.")
    return attempt
