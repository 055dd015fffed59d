"""The hours that a budget holds for one quarter only, on top of the figure that plans set."""

from collections import Counter
from dataclasses import dataclass, field

from django.db.models import F, Sum

from budgets.models import LedgerEntry, Period, Pool
from governance.models import Movement


@dataclass(frozen=True)
class ExtraHours:
    """GPU-seconds by account, without those of its children.

    What a borrower has spent still counts once the loan has ended, so no step in a loan's life changes a figure.
    """

    carried: Counter[int] = field(default_factory=Counter)
    borrowed: Counter[int] = field(default_factory=Counter)
    """Loans and top-ups, less repayments. Repaying an earlier quarter's loan makes it negative, and `lent` too."""
    lent: Counter[int] = field(default_factory=Counter)

    @classmethod
    def load(cls, cluster: Pool, period: Period) -> "ExtraHours":
        found = cls()
        entries = LedgerEntry.objects.filter(
            kind=LedgerEntry.Kind.CARRY_IN, budget__cluster=cluster, budget__period=period
        )
        found.carried.update(dict(entries.values_list("budget__account").annotate(Sum("gpu_seconds"))))
        movements = Movement.objects.filter(cluster=cluster.pk, period=period)
        # A repayment counts in the quarter in which it is made, which need not be its loan's.
        held = F("gpu_seconds") - F("returned_gpu_seconds") + F("repaid_gpu_seconds")
        temporary = movements.filter(kind__in=Movement.TEMPORARY)
        for kind, source_id, target_id, gpu_seconds in temporary.values_list("kind", "source", "target", held):
            found.borrowed[target_id] += gpu_seconds
            if kind == Movement.Kind.LOAN:
                found.lent[source_id] += gpu_seconds
        repayments = movements.filter(kind=Movement.Kind.REPAYMENT)
        for borrower_id, lender_id, gpu_seconds in repayments.values_list("source", "target", "gpu_seconds"):
            found.borrowed[borrower_id] -= gpu_seconds
            found.lent[lender_id] -= gpu_seconds
        return found

    @property
    def net(self) -> dict[int, int]:
        """Negative for a lender."""
        projects = {*self.carried, *self.borrowed, *self.lent}
        return {pk: self.carried[pk] + self.borrowed[pk] - self.lent[pk] for pk in projects}
