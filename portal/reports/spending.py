"""A quarter's charges and refunds, summed by the database over spans of time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Case, Count, Expression, QuerySet, Sum, Value, When

from budgets.models import Budget, LedgerEntry


class Spent(NamedTuple):
    """Entries that differ only in their job, their amount and their time within one span."""

    account_id: int
    cluster_id: int
    starts_at: datetime
    ends_at: datetime
    kind: str
    funding_code: str
    reason: str
    is_adjustment: bool
    window_id: int | None
    gpu_seconds: int
    """A charge is positive."""
    entries: int


def summed(budgets: QuerySet[Budget], edges: Sequence[datetime]) -> Iterator[Spent]:
    """An entry dated outside the edges, such as a later refund, counts in the nearest span."""
    places = {row[0]: row[1:] for row in budgets.values_list("pk", "account", "cluster")}
    # Said as an exclusion, the kind does not tempt the database to go through every quarter's charges.
    entries = LedgerEntry.objects.filter(budget__in=budgets).exclude(
        kind__in=[*LedgerEntry.BUDGETING, *LedgerEntry.CLOSING]
    )
    groups = entries.annotate(span=_span_among(edges, 0, len(edges) - 1)).values_list(
        "budget", "span", "kind", "funding_code", "reason", "is_adjustment", "window_id"
    )
    sums = groups.annotate(gained=Sum("gpu_seconds"), count=Count("*"))
    for budget_id, span, *alike, gained, count in sums.iterator():
        yield Spent._make((*places[budget_id], edges[span], edges[span + 1], *alike, -gained, count))


def _span_among(edges: Sequence[datetime], first: int, last: int) -> Expression:
    """A binary search. SQLite knows no time zones, so it would call Python to find each entry's day."""
    if last - first == 1:
        return Value(first)
    middle = (first + last) // 2
    earlier = When(effective_at__lt=edges[middle], then=_span_among(edges, first, middle))
    return Case(earlier, default=_span_among(edges, middle, last))
