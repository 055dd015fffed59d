"""Recording that a running job has saved its work. The scheduler prefers such victims, and refunds go back to there."""

from django.db import transaction

from budgets import clock
from budgets.access import Access
from budgets.errors import Conflict
from budgets.models import User
from scheduling.jobs import lookup, permissions, time_limits
from scheduling.models import Attempt, Job


@transaction.atomic
def report_checkpoint(*, actor: User, job: Job) -> Job:
    """Reported by a person, with their own token."""
    permissions.require_control(Access(actor), job)
    attempt = lookup.lock_job(job)
    if attempt is None:
        raise Conflict(f"Job {job.pk} is not running.")
    _record(attempt)
    return job


@transaction.atomic
def report_own_checkpoint(attempt: Attempt) -> None:
    """Reported by the running job, with its attempt's token."""
    attempt.cluster.lock()
    attempt = Attempt.objects.select_related("job").defer("log").get(pk=attempt.pk)
    if attempt.ended_at:
        raise Conflict(f"This attempt of job {attempt.job_id} has ended.")
    _record(attempt)


def _record(attempt: Attempt) -> None:
    attempt.note_checkpoint(clock.now())
    attempt.save(update_fields=["checkpointed_at", "checkpoints"])
    time_limits.note_checkpoint(attempt)
