"""Setting and deleting secrets, and finding those that a job names."""

import re
from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q, QuerySet

from budgets import audit, clock, database, encryption
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Account, User
from scheduling.models import Job, Secret

SHORTEST, LONGEST = 8, 32_000
MOST_FOR_EACH = 100
_NAME = re.compile(r"(?!TRANCHE_)[A-Za-z_][A-Za-z0-9_]{0,99}")


def visible_to(access: Access) -> QuerySet[Secret]:
    """A person sees the names of their own secrets, and of their projects'."""
    theirs = Q(owner=access.user) | Q(project__in=access.projects)
    return Secret.objects.filter(theirs).select_related("project", "set_by")


@transaction.atomic
def set_secret(*, actor: User, name: str, value: str, project: Account | None = None) -> Secret:
    """A new value counts from each job's next attempt. Space around it is dropped, as it comes with pasting."""
    if project:
        Access(actor).require_manager(project)
        if not project.is_project:
            raise Refusal(f"{project} is no project. A secret belongs to a project, or to you.", field="project")
    if not _NAME.fullmatch(name):
        raise Refusal(
            "Name a secret like a variable, such as HF_TOKEN. Names that begin with TRANCHE_ are taken.", field="name"
        )
    if not SHORTEST <= len(value := value.replace("\r\n", "\n").strip()) <= LONGEST:
        why = "A shorter one could not be masked in a job's output."
        raise Refusal(f"A secret has {SHORTEST} to {LONGEST:,} characters. {why}", field="value")
    holder = {"project": project} if project else {"owner": actor}
    if Secret.objects.filter(**holder).exclude(name=name).count() >= MOST_FOR_EACH:
        raise Refusal(f"A person or a project has at most {MOST_FOR_EACH} secrets. Delete one first.")
    defaults = {"encrypted_value": encryption.encrypt(value), "set_by": actor, "set_at": clock.now()}
    secret, _ = Secret.objects.update_or_create(defaults, name=name, **holder)
    if project:
        audit.record(actor, "secret.set", secret, account=project)
    return secret


@transaction.atomic
def delete_secret(*, actor: User, secret: Secret) -> None:
    """It is refused while a job needs it. Whoever must end a value at once sets another."""
    if secret.project:
        Access(actor).require_manager(secret.project)
        audit.record(actor, "secret.delete", secret, account=secret.project)
    elif secret.owner != actor:
        raise Forbidden("Only its owner deletes a person's secret.")
    database.lock_admissions(shared=False)
    holder = Q(project=secret.project) if secret.project else Q(owner=secret.owner)
    for job in Job.objects.filter(holder, ended_at=None).exclude(secrets=[]).only("owner", "project", "secrets"):
        if secret.name in job.secrets and named_by(job).get(secret.name) == secret:
            raise Conflict(f"Job {job.pk} needs {secret.name}. Cancel that job first, or set another value.")
    secret.delete()


def named_by(job: Job) -> dict[str, Secret]:
    """Those that exist. Its owner's goes before its project's, but a job that was handed over gets no person's."""
    if not job.secrets:
        return {}
    found = Secret.objects.filter(Q(owner=job.owner_id) | Q(project=job.project_id), name__in=job.secrets)
    if job.pk and job.was_handed_over:
        found = found.filter(owner=None)
    return {secret.name: secret for secret in sorted(found, key=lambda secret: secret.owner_id is not None)}


def check_names(job: Job, access: Access, swept: Sequence[str]) -> None:
    if twice := [name for name in job.secrets if name in job.environment_names or name in swept]:
        raise Refusal(f"{twice[0][:60]} is both a secret and a variable. Leave one of them out.", field="secrets")
    found = named_by(job)
    for name in job.secrets:
        if "=" in name:
            raise Refusal("Give only a secret's name. Its value is set once, under Secrets.", field="secrets")
        if name in found:
            continue
        if other := visible_to(access).filter(name=name).first():
            text = f"{name} is a secret of {other.project}, and this job is in {job.project}."
        else:
            text = f"Neither you nor {job.project} has a secret named {name[:60]}."
        raise Refusal(f"{text} Set one under Secrets, or with `tranche secrets set`.", field="secrets")
