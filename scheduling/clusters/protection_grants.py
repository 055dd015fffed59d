"""Protection beyond the contract, for a project's work that cannot resume."""

from datetime import datetime

from django.db import transaction

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Refusal, require_reason
from budgets.models import Account, User
from budgets.units import format_duration
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.clusters.contracts import MAX_PROTECTION_S, Contracts
from scheduling.models import Cluster, ProtectionGrant


def check_grant(project: Account, cluster: Cluster, protection_s: int, expires_at: datetime) -> None:
    if not project.is_project:
        raise Refusal(f"{project} is not a project.", field="project")
    longest_s = Contracts(cluster).of(project.pk).longest_protection_s
    if not longest_s < protection_s <= MAX_PROTECTION_S:
        limits = f"the contract's {format_duration(longest_s)} and at most {format_duration(MAX_PROTECTION_S)}"
        raise Refusal(f"A grant is for more than {limits}.", field="protection_s")
    if expires_at <= clock.now():
        raise Refusal("The grant would have expired already.", field="expires_at")


@transaction.atomic
def grant_protection(
    *, actor: User, project: Account, cluster: Cluster, protection_s: int, expires_at: datetime, reason: str
) -> ProtectionGrant:
    Access(actor).require_leader()
    check_grant(project, cluster, protection_s, expires_at)
    require_reason(reason, "Say why this work needs longer protection.")
    terms = {"protection_s": protection_s, "expires_at": expires_at}
    audit.record(actor, "protection.grant", f"{project} on {cluster}", account=project, after=terms, reason=reason)
    return ProtectionGrant.objects.create(project=project, cluster=cluster, approved_by=actor, reason=reason, **terms)


@transaction.atomic
def revoke_protection(*, actor: User, grant: ProtectionGrant) -> None:
    """End a grant now. Jobs that were submitted under it keep their protection."""
    access = Access(actor)
    access.require_leader()
    if grant.expires_at <= clock.now():
        return
    grant.expires_at = clock.now()
    grant.save(update_fields=["expires_at"])
    audit.record(actor, "protection.revoke", f"{grant.project} on {grant.cluster}", account=grant.project)
    title = f"{actor} ended the longer protection of {grant.project} on {grant.cluster}"
    text, path = "Jobs that were submitted under it keep theirs.", f"/clusters/{grant.cluster}/contract/"
    people = list(grant.project.roles.values_list("user", flat=True))
    notify(access.tree, [Message(Topic.DECISION, title, text, path, people, [grant.project])], but=actor)
