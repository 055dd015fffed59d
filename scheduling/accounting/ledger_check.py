"""Recomputing all that is derived from the ledger, and all that the ledger is derived from."""

from dataclasses import dataclass, field

from django.db import transaction

from budgets import ledger
from budgets.models import LedgerEntry
from scheduling.accounting import charges, reservations, rollups, window_charges
from scheduling.accounting.outside_use import charges as outside_charges
from scheduling.models import Cluster


@dataclass
class LedgerCheck:
    entries: int = 0
    balances: int = 0
    attempts: int = 0
    discrepancies: list[str] = field(default_factory=list)


def check_ledger() -> LedgerCheck:
    """Safe on a live installation: each cluster is read under its lock."""
    check = LedgerCheck()
    for cluster in Cluster.objects.all():
        with transaction.atomic():
            cluster.lock()
            check.entries += LedgerEntry.objects.filter(budget__cluster=cluster).count()
            check.balances += cluster.budgets.count()
            check.attempts += cluster.attempts.count()
            for module in (ledger, charges, reservations, outside_charges, window_charges, rollups):
                check.discrepancies += module.discrepancies(cluster)
    return check
