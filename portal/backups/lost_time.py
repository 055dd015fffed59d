"""What a restore does about the time between its backup and now, which the world outside the database remembers.

Launchers, folders, links and e-mails hold numbers that were given out in that time, so none is given out again.
Whoever lost their access in that time does not get it back, if the database that is replaced still tells of it.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from django.apps import apps
from django.db import DatabaseError
from django.db.models import F, Max
from django.db.models.functions import Greatest

from budgets import audit
from budgets.models import User
from portal.auth import tokens
from portal.backups.tables import Table
from portal.models import Token
from scheduling.models import Attempt, Cluster

FIRST_RELEASE = datetime(2026, 1, 1, tzinfo=UTC)
IDS_PER_SECOND = 100
"""More than a lab gives out on average, so a number that is read from the clock is higher than all before it."""
WHY = "As in the database that a restore replaced."


@dataclass
class Replaced:
    """What is kept of the database that a restore throws away."""

    last_ids: dict[str, int] = field(default_factory=dict)
    last_epoch: int = 0
    revoked: list[str] = field(default_factory=list)
    """Digests of tokens."""
    departed: list[tuple[str, datetime, int]] = field(default_factory=list)
    """Usernames, with when they joined and how often they have left."""


def read_replaced() -> Replaced:
    """As far as it can be read: it may be empty, damaged or of another version."""
    found = Replaced()
    with suppress(DatabaseError):
        found.revoked = list(Token.objects.exclude(revoked_at=None).values_list("digest", flat=True))
        found.departed = list(User.objects.filter(is_active=False).values_list("username", "date_joined", "departures"))
        found.last_epoch = Cluster.objects.aggregate(last=Max("epoch", default=0))["last"]
    for table in _numbered_tables():
        with suppress(DatabaseError):
            found.last_ids[table.name] = table.last_id()
    return found


def skip_lost_numbers(replaced: Replaced) -> None:
    """Number new rows and leases on from the clock. Every lease ends, and with it its launcher's place in the feed."""
    age_s = max(0, time.time() - FIRST_RELEASE.timestamp())
    for table in _numbered_tables():
        table.give_ids_after(max(int(age_s * IDS_PER_SECOND), replaced.last_ids.get(table.name, 0)))
    # A restore by 0.1.0 numbered attempts by the milliseconds since 1970.
    Table(Attempt).give_ids_after(time.time_ns() // 10**6)
    Cluster.objects.update(epoch=Greatest(F("epoch"), max(int(age_s), replaced.last_epoch)) + 1)


def keep_revocations(replaced: Replaced) -> list[User]:
    """Returns those who are deactivated again. Their jobs go on, because they may have been handed over."""
    revoked = set(replaced.revoked)
    tokens.revoke(None, [each for each in Token.objects.filter(revoked_at=None) if each.digest in revoked], WHY)
    departures = {(username, joined): count for username, joined, count in replaced.departed}
    active = list(User.objects.filter(is_active=True))
    departed = [user for user in active if (user.username, user.date_joined) in departures]
    if not any(user.is_superuser for user in set(active) - set(departed)):
        # Somebody must be able to sign in and put things right.
        departed = [user for user in departed if not user.is_superuser]
    for user in departed:
        user.is_active, user.departures = False, departures[user.username, user.date_joined]
        user.save(update_fields=["is_active", "departures"])
        before, after = {"is_active": True}, {"is_active": False}
        audit.record(None, "user.deactivate", user.username, before=before, after=after, reason=WHY)
        tokens.revoke_all_of(user, actor=None, why=WHY)
    return departed


def _numbered_tables() -> Iterator[Table]:
    """Tranche's own. Those of libraries have ids that nobody sees."""
    ours = (app for app in apps.get_app_configs() if not app.name.startswith(("django.", "allauth")))
    return (Table(model) for app in ours for model in app.get_models() if model._meta.auto_field)
