"""The link that a running job reports, such as that of its run in an experiment tracker."""

import re

from django.db import transaction

from budgets.access import Access
from budgets.errors import Conflict, Refusal
from budgets.models import User
from launchers.protocol import MAX_LINK_CHARS
from scheduling.jobs import attempt_secrets, lookup, permissions
from scheduling.models import Attempt, Job

_LINK = re.compile(r"https?://[^\s/\\]\S*")
"""A tracker inside the lab may have a host name without a dot."""


def is_link(text: str) -> bool:
    return len(text) <= MAX_LINK_CHARS and text.isprintable() and bool(_LINK.fullmatch(text))


@transaction.atomic
def report_link(*, actor: User, job: Job, url: str) -> Job:
    """Reported by a person, with their own token."""
    permissions.require_control(Access(actor), job)
    if (attempt := lookup.lock_job(job)) is None:
        raise Conflict(f"Job {job.pk} is not running.")
    report_own_link(attempt, url)
    return job


@transaction.atomic
def report_own_link(attempt: Attempt, url: str) -> None:
    """Reported by the running job, with its attempt's token."""
    if not is_link(url):
        raise Refusal(
            f"A link begins with http:// or https://, and has at most {MAX_LINK_CHARS:,} characters.", field="url"
        )
    attempt.cluster.lock()
    Attempt.objects.filter(pk=attempt.pk).update(link=attempt_secrets.masked(attempt, url))
