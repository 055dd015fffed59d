"""The lock on sign-in after a restore that cannot tell who has left since its backup.

Its state is the last of its entries in the audit log, so it is in later backups too.
"""

from collections.abc import Sequence

from django.db import transaction

from budgets import audit
from budgets.errors import Refusal
from budgets.models import AuditEntry, User
from budgets.people import find_user
from portal.auth import offboarding

LOCK, UNLOCK = "backup.lock-sign-in", "backup.unlock-sign-in"
LOCKED = "Sign-in is locked after a restore. Whoever runs the server opens it with “tranche unlock”."


def is_locked(database: str = "default") -> bool:
    entries = AuditEntry.objects.using(database).filter(action__in=(LOCK, UNLOCK))
    return entries.order_by("pk").values_list("action", flat=True).last() == LOCK


def lock() -> None:
    audit.record(None, LOCK, "Sign-in")


@transaction.atomic
def unlock(*, departed: Sequence[str]) -> None:
    """Deactivate the people with these usernames, and let all others sign in again."""
    if not is_locked():
        raise Refusal("Sign-in is not locked. Deactivate people on their page.")
    for user in map(find_user, departed):
        offboarding.end_access(user, actor=None, reason="They left after the restored backup was made.")
    if not User.objects.filter(is_active=True, is_superuser=True).exists():
        raise Refusal("That would leave no administrator. Keep one, and replace them once you have signed in.")
    audit.record(None, UNLOCK, "Sign-in")
