"""What a restore does about the time since its backup was made.

Launchers, folders, links and e-mails hold ids from that time, so those ids are skipped. Revocations and deactivations
from that time are applied again, if the replaced database can still be read.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from django.apps import apps
from django.db import DatabaseError
from django.db.models import F, Max
from django.db.models.functions import Greatest

from budgets import audit
from budgets.models import User
from budgets.units import HOUR_S
from portal.auth import tokens
from portal.backups.tables import DatabaseTable
from portal.models import Token
from scheduling.models import Attempt, Cluster

FIRST_RELEASE = datetime(2026, 1, 1, tzinfo=UTC)


class IdRate(NamedTuple):
    """More ids than a lab gives out in one burst, and more than it averages in an hour."""

    at_once: int
    per_hour: int


JOBS, BY_HAND, BY_MACHINE = IdRate(20_000, 20_000), IdRate(2000, 360), IdRate(10**6, 10**6)
RATES = {
    "scheduling.Job": JOBS,
    **dict.fromkeys(
        [
            *("budgets.Account", "budgets.User", "governance.BudgetRequest", "governance.Movement", "governance.Plan"),
            *("governance.Round", "notifications.Webhook", "planning.Trial", "portal.GroupMapping", "portal.Price"),
            *("portal.Token", "scheduling.ProtectionGrant", "scheduling.Scope", "scheduling.Window"),
        ],
        BY_HAND,
    ),
    **dict.fromkeys(
        ["budgets.AuditEntry", "budgets.LedgerEntry", "notifications.Notification", "scheduling.Decision"], BY_MACHINE
    ),
}
"""The tables whose ids reach links, exports, programs or launchers. All others go on from their last id."""
WHY = "As in the database that a restore replaced."


@dataclass
class ReplacedDatabase:
    """What is kept of the database that a restore throws away."""

    last_ids: dict[str, int] = field(default_factory=dict)
    last_epoch: int = 0
    revoked: list[str] = field(default_factory=list)
    """Digests of tokens."""
    departed: list[tuple[str, datetime, int]] = field(default_factory=list)
    """Usernames, with when they joined and how often they have left."""
    calendar_resets: list[tuple[str, int]] = field(default_factory=list)


def read_replaced() -> ReplacedDatabase:
    """Read as much as possible from the present database, which may be empty, corrupt or of another version."""
    found = ReplacedDatabase()
    with suppress(DatabaseError):
        found.revoked = list(Token.objects.exclude(revoked_at=None).values_list("digest", flat=True))
        found.departed = list(User.objects.filter(is_active=False).values_list("username", "date_joined", "departures"))
        found.last_epoch = Cluster.objects.aggregate(last=Max("epoch", default=0))["last"]
        found.calendar_resets = list(User.objects.exclude(calendar_resets=0).values_list("username", "calendar_resets"))
    for table in (DatabaseTable(apps.get_model(label)) for label in RATES):
        with suppress(DatabaseError):
            found.last_ids[table.name] = table.last_id()
    return found


def skip_lost_numbers(replaced: ReplacedDatabase, backup_made_at: datetime) -> None:
    """Skip as many ids as could have been given out since the backup, and end every launcher's lease."""
    lost_h = max(0, time.time() - backup_made_at.timestamp()) / HOUR_S
    for label, rate in RATES.items():
        table = DatabaseTable(apps.get_model(label))
        skipped = rate.at_once + math.ceil(rate.per_hour * lost_h)
        table.give_ids_after(max(table.last_id() + skipped, replaced.last_ids.get(table.name, 0)))
    # A restore by 0.1.0 numbered attempts by the milliseconds since 1970.
    DatabaseTable(Attempt).give_ids_after(time.time_ns() // 10**6)
    age_s = max(0, time.time() - FIRST_RELEASE.timestamp())
    Cluster.objects.update(epoch=Greatest(F("epoch"), max(int(age_s), replaced.last_epoch)) + 1)


def keep_revocations(replaced: ReplacedDatabase) -> list[User]:
    """Revoke and deactivate again, and return those people. Their jobs go on, as they may have been handed over."""
    revoked = set(replaced.revoked)
    tokens.revoke(None, [each for each in Token.objects.filter(revoked_at=None) if each.digest in revoked], WHY)
    for username, count in replaced.calendar_resets:
        User.objects.filter(username=username, calendar_resets__lt=count).update(calendar_resets=count)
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
