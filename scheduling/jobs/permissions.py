"""Who may see, change, cancel and replace a job."""

from budgets.access import Access
from budgets.errors import Forbidden
from scheduling.models import Job


def may_control(access: Access, job: Job) -> bool:
    return job.owner_id == access.user.pk or access.manages(job.project)


def require_control(access: Access, job: Job) -> None:
    if not may_control(access, job):
        raise Forbidden("Only its owner or a manager of its project can change a job.")


def may_cancel(access: Access, job: Job) -> bool:
    return may_control(access, job) or access.is_operator


def may_replace(access: Access, job: Job) -> bool:
    """Only its owner, because the replacement belongs to whoever submits it and needs the old job's environment."""
    return job.owner_id == access.user.pk and not job.key


def may_see_details(access: Access, job: Job) -> bool:
    """Its command, environment and logs are for its project alone."""
    return job.owner_id == access.user.pk or access.belongs_to(job.project)
