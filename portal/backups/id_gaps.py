"""Skipping the ids that may have been given out after a backup was made.

Launchers, folders, links and e-mails still hold them, so a restore must not give them to new rows.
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

from budgets.units import HOUR_S
from portal.backups.tables import DatabaseTable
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


@dataclass
class UsedIds:
    """The highest ids, by table, and the highest lease of the database that a restore replaces."""

    last_ids: dict[str, int] = field(default_factory=dict)
    last_epoch: int = 0


def read_used() -> UsedIds:
    """Read as much as possible from the present database, which may be empty, corrupt or of another version."""
    found = UsedIds()
    with suppress(DatabaseError):
        found.last_epoch = Cluster.objects.aggregate(last=Max("epoch", default=0))["last"]
    for table in (DatabaseTable(apps.get_model(label)) for label in RATES):
        with suppress(DatabaseError):
            found.last_ids[table.name] = table.last_id()
    return found


def skip_lost_ids(used: UsedIds, backup_made_at: datetime) -> None:
    """Skip as many ids as could have been given out since the backup, and end every launcher's lease."""
    lost_h = max(0, time.time() - backup_made_at.timestamp()) / HOUR_S
    for label, rate in RATES.items():
        table = DatabaseTable(apps.get_model(label))
        skipped = rate.at_once + math.ceil(rate.per_hour * lost_h)
        table.give_ids_after(max(table.last_id() + skipped, used.last_ids.get(table.name, 0)))
    # A restore by 0.1.0 numbered attempts by the milliseconds since 1970.
    DatabaseTable(Attempt).give_ids_after(time.time_ns() // 10**6)
    age_s = max(0, time.time() - FIRST_RELEASE.timestamp())
    Cluster.objects.update(epoch=Greatest(F("epoch"), max(int(age_s), used.last_epoch)) + 1)
