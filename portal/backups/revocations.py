"""Keeping a restore from bringing back access that was taken away after its backup was made.

If the database that the backup came from can still be read, its revocations are applied again. If not, any token may
have been revoked and anybody may have left, so all tokens are revoked and sign-in is locked.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.db import DatabaseError, connections

from budgets.models import AuditEntry, User
from portal.auth import offboarding, sign_in_lock, tokens
from portal.backups.archive import Archive
from portal.models import Token

WHY = "As in the database that a restore replaced."
WHY_ALL = "A restore could not tell whether it had been revoked."


@dataclass(frozen=True)
class Revocations:
    database: str
    """The alias of the one that they were read from."""
    token_digests: set[str]
    people: dict[int, tuple[bool, int, int]]
    """By id: whether they are active, their `departures`, and their `calendar_resets`."""


def since(archive: Archive) -> Revocations | None:
    """Read them from a database that has the backup's last audit entry, and so is the same lab at a later time."""
    table = AuditEntry._meta.db_table
    last = dict(zip(archive.manifest.tables[table].columns, archive.last_row(table), strict=False))
    for database in connections if last else ():
        # It may be empty, corrupt or of another version.
        with suppress(DatabaseError):
            same = AuditEntry.objects.using(database).filter(pk=last["id"], at=datetime.fromisoformat(last["at"]))
            if same.exists() and not sign_in_lock.is_locked(database):
                revoked = Token.objects.using(database).exclude(revoked_at=None).values_list("digest", flat=True)
                people = User.objects.using(database).values_list("pk", "is_active", "departures", "calendar_resets")
                return Revocations(database, set(revoked), {row[0]: row[1:] for row in people})
    return None


def apply(revocations: Revocations) -> list[User]:
    """Returns the people who are deactivated again. Their jobs go on, because they may have been handed over."""
    revoked = [each for each in Token.objects.filter(revoked_at=None) if each.digest in revocations.token_digests]
    tokens.revoke(None, revoked, WHY)
    active = list(User.objects.filter(is_active=True))
    departed = [user for user in active if not revocations.people.get(user.pk, [True])[0]]
    if not any(user.is_superuser for user in set(active) - set(departed)):
        # Somebody must be able to sign in, and an intruder may have deactivated every administrator.
        departed = [user for user in departed if not user.is_superuser]
    for user in departed:
        offboarding.end_access(user, actor=None, reason=WHY)
    for pk, (_, departures, calendar_resets) in revocations.people.items():
        User.objects.filter(pk=pk).update(departures=departures, calendar_resets=calendar_resets)
    return departed


def revoke_everything() -> None:
    tokens.revoke(None, list(Token.objects.filter(revoked_at=None).select_related("user", "cluster")), WHY_ALL)
    # A calendar link is signed with this count. The clock gives one that no lost database has had.
    User.objects.update(calendar_resets=int(time.time()) // 60)
    sign_in_lock.lock()
