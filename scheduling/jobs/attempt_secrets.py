"""The secrets that an attempt was given. It keeps their values while it runs, so that its output can be masked."""

import json
from collections.abc import Mapping, Sequence
from secrets import token_urlsafe

from budgets import encryption
from launchers.apps import APPS
from scheduling.jobs import masking, secrets
from scheduling.models import Attempt, Job, Secret


def give(attempts: Sequence[Attempt]) -> None:
    """For attempts that are about to be stored. An app's token is one more secret, which is new for each attempt.

    One whose secrets cannot all be had gets none, and is not started.
    """
    by_job = {attempt.job_id: attempt for attempt in attempts}
    for job in Job.objects.filter(pk__in=by_job).exclude(secrets=[], app="").only("owner", "project", "secrets", "app"):
        if not why_missing(job, found := secrets.named_by(job)):
            values = {name: encryption.decrypt(each.encrypted_value) for name, each in found.items()}
            if job.app:
                values[APPS[job.app].token_variable] = token_urlsafe(24)
            by_job[job.pk].encrypted_secrets = encryption.encrypt(json.dumps(values))


def why_missing(job: Job, found: Mapping[str, Secret]) -> str:
    """Empty if all its secrets are among those found, and can be read."""
    for name in job.secrets:
        if name not in found:
            return f"Its project has no secret {name}, and the job can have no other. Set that, or replace the job."
        if not encryption.can_decrypt(found[name].encrypted_value):
            return f"The key of its secret {name} is missing from this installation. Set it again, and release the job."
    return ""


def values_of(attempt: Attempt) -> dict[str, str] | None:
    """None if it needs secrets, and does not have them or their key."""
    if not (attempt.job.secrets or attempt.job.app):
        return {}
    if attempt.encrypted_secrets and encryption.can_decrypt(attempt.encrypted_secrets):
        return dict(json.loads(encryption.decrypt(attempt.encrypted_secrets)))
    return None


def masked(attempt: Attempt, text: str) -> str:
    """Call it before anything that a launcher reports is stored."""
    if not (text and (attempt.job.secrets or attempt.job.app)):
        return text
    values = values_of(attempt)
    return masking.HIDDEN if values is None else masking.without_secrets(text, values)
