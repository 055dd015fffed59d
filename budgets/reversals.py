"""The entries that reverse charges. Every refund and every correction is made of these.

A reversal has the budget, the time and the funding code of its charge. So it lies in the same day and quarter and
costs the same price, whenever it is made.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet, Sum

from budgets.models import Budget, LedgerEntry


@dataclass(slots=True)
class _Charge:
    budget: Budget
    effective_at: datetime
    funding_code: str
    gpu_seconds: int


class NetCharges:
    """Some charges, each less what has been refunded or corrected of it."""

    def __init__(self) -> None:
        self._charges: list[_Charge] = []
        """The latest first."""

    @classmethod
    def by(cls, field: str, entries: QuerySet[LedgerEntry]) -> defaultdict[Any, "NetCharges"]:
        """For each value of a field, such as `job_id`, from the charges and refunds among these entries."""
        alike = entries.filter(kind__in=LedgerEntry.USE).values_list(field, "budget_id", "effective_at", "funding_code")
        rows = list(alike.annotate(net=Sum("gpu_seconds")).order_by("-effective_at", "-net", "funding_code"))
        budgets = Budget.objects.select_related("period", "account").in_bulk({row[1] for row in rows})
        found: defaultdict[Any, NetCharges] = defaultdict(cls)
        # The ledger may hold refunds that are dated after their charge. They count against the latest before them.
        refunded = Counter[tuple[Any, int]]()
        for key, budget_id, effective_at, funding_code, net in rows:
            standing = -net - refunded[key, budget_id]
            refunded[key, budget_id] = max(0, -standing)
            if standing > 0:
                found[key]._charges.append(_Charge(budgets[budget_id], effective_at, funding_code, standing))
        return found

    @property
    def gpu_seconds(self) -> int:
        return sum(charge.gpu_seconds for charge in self._charges)

    def reverse(
        self, gpu_seconds: int, *, since: datetime | None = None, before: datetime | None = None, **details: object
    ) -> list[LedgerEntry]:
        """Entries to post that give back so much, the latest charge first, and never more than the net charge.

        Only charges dated from `since` and before `before` are touched. `details` are the entries' other fields.
        """
        entries = []
        for charge in self._charges:
            if not gpu_seconds or (since and charge.effective_at < since):
                break
            if (amount := min(gpu_seconds, charge.gpu_seconds)) and not (before and charge.effective_at >= before):
                charge.gpu_seconds -= amount
                gpu_seconds -= amount
                same = {"effective_at": charge.effective_at, "funding_code": charge.funding_code}
                entries.append(LedgerEntry(budget=charge.budget, gpu_seconds=amount, **same, **details))
        return entries
