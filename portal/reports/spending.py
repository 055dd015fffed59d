"""A quarter's charges and refunds, summed by the database over spans of time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Case, Count, Expression, F, OuterRef, Q, QuerySet, Subquery, Sum, Value, When

from budgets.models import Budget, LedgerEntry

_SUMS = {"gained": Sum("gpu_seconds"), "count": Count("*")}
_OF_A_JOB = Q(job_id__gt=0)


class SpendingRow(NamedTuple):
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


def rare_entries(budgets: QuerySet[Budget]) -> QuerySet[LedgerEntry]:
    """The budgets' entries, for queries of rare kinds. Adding 0 stops the database from using the index by budget."""
    return LedgerEntry.objects.alias(of=F("budget") + 0).filter(of__in=budgets.values("pk"))


def spending_by_span(budgets: QuerySet[Budget], edges: Sequence[datetime]) -> Iterator[SpendingRow]:
    """Sum the charges and refunds between each two edges. An entry outside the edges counts in the nearest span.

    Nearly all entries are plain charges for jobs, and a covering index sums those several times faster than the table.
    So all entries of jobs are summed from the index, and the few that are not plain are grouped and subtracted.
    """
    usual, code = _usual_codes(budgets)
    terms = {row[0]: (*row[1:], usual[row[0]]) for row in budgets.values_list("pk", "account", "cluster")}
    span = _span_among(edges, 0, len(edges) - 1)
    of_jobs = LedgerEntry.objects.filter(_OF_A_JOB, budget__in=budgets).annotate(span=span)
    plain = {row[:2]: [*row[2:]] for row in of_jobs.values_list("budget", "span").annotate(**_SUMS)}

    is_plain = Q(_OF_A_JOB, kind=LedgerEntry.Kind.CHARGE, reason="", is_adjustment=False, funding_code=code)
    # For a large part of the ledger, reading all of it in order is quicker than jumping about.
    is_large = len(terms) > Budget.objects.count() / 6
    entries = rare_entries(budgets) if is_large else LedgerEntry.objects.filter(budget__in=budgets)
    others = entries.exclude(kind__in=[*LedgerEntry.BUDGETING, *LedgerEntry.CLOSING]).exclude(is_plain)
    groups = others.annotate(at=F("budget") + 0, span=span, has_job=Q(job_id__isnull=False), window=F("window_id") + 0)
    columns = ("at", "span", "has_job", "kind", "funding_code", "reason", "is_adjustment", "window")
    for budget_id, index, has_job, *alike, gained, count in groups.values_list(*columns).annotate(**_SUMS):
        yield SpendingRow._make((*terms[budget_id][:2], edges[index], edges[index + 1], *alike, -gained, count))
        if has_job:
            plain[budget_id, index][0] -= gained
            plain[budget_id, index][1] -= count
    for (budget_id, index), (gained, count) in plain.items():
        if count:
            account_id, cluster_id, funding_code = terms[budget_id]
            when, kind = edges[index : index + 2], LedgerEntry.Kind.CHARGE.value
            yield SpendingRow._make(
                (account_id, cluster_id, *when, kind, funding_code, "", False, None, -gained, count)
            )


def _usual_codes(budgets: QuerySet[Budget]) -> tuple[dict[int, str], Expression]:
    """The code of each budget's plain charges, by budget and as SQL: its own, or the one that it last inherited."""
    entries = LedgerEntry.objects.filter(budget=OuterRef("pk")).order_by("-pk").values("funding_code")
    rows = list(budgets.annotate(last=Subquery(entries[:1])).values_list("pk", "funding_code", "last"))
    heirs = defaultdict(list)
    for pk, own, last in rows:
        if last and not own:
            heirs[last].append(pk)
    inherited = (When(budget__in=pks, then=Value(code)) for code, pks in heirs.items())
    return {pk: own or last or "" for pk, own, last in rows}, Case(*inherited, default=F("budget__funding_code"))


def _span_among(edges: Sequence[datetime], first: int, last: int) -> Expression:
    """The index of an entry's span, as a binary search in SQL. SQLite would call Python for each local date."""
    if last - first == 1:
        return Value(first)
    middle = (first + last) // 2
    earlier = When(effective_at__lt=edges[middle], then=_span_among(edges, first, middle))
    return Case(earlier, default=_span_among(edges, middle, last))
