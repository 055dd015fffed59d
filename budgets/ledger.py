"""Writing to the ledger, and checking the balances that are derived from it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from django.db import connection, transaction
from django.db.models import Sum

from budgets import clock
from budgets.errors import Conflict
from budgets.models import Budget, LedgerEntry, Period, Pool
from budgets.term_history import FundingCodes

Kind = LedgerEntry.Kind
RECODED = "Moved to the funding code that held at the time."


class ClusterLedger:
    """The budgets of one cluster, opened as they are needed. The caller holds the cluster's lock."""

    def __init__(self, cluster: Pool) -> None:
        self.cluster, self.codes = cluster, FundingCodes(cluster)
        self._budgets: dict[tuple[int, int], Budget] = {}

    def budget(self, account_id: int, period: Period) -> Budget:
        key = (account_id, period.pk)
        if key not in self._budgets:
            self._budgets[key], _ = self.cluster.budgets.get_or_create(account_id=account_id, period=period)
        return self._budgets[key]

    def budgets(self, account_ids: Collection[int], period: Period) -> dict[int, Budget]:
        """Many at once, as they stand now, by account."""
        found = {each.account_id: each for each in self.cluster.budgets.filter(period=period, account__in=account_ids)}
        new = [Budget(account_id=pk, cluster=self.cluster, period=period) for pk in account_ids if pk not in found]
        return found | {budget.account_id: budget for budget in Budget.objects.bulk_create(new)}

    def charge(self, project_id: int, period: Period, gpu_seconds: int, at_s: int, **details: object) -> LedgerEntry:
        """An entry to post for use that began at a moment, under the funding code of that moment."""
        return LedgerEntry(
            budget=self.budget(project_id, period),
            kind=Kind.CHARGE,
            gpu_seconds=-gpu_seconds,
            effective_at=clock.moment(at_s),
            funding_code=self.codes.at(project_id, period, at_s),
            **details,
        )


def transfer_entries(
    gpu_seconds: int, source: Budget | None, target: Budget, **details: object
) -> Iterator[LedgerEntry]:
    """The two entries of a transfer, or without a source the one of a grant."""
    if source is None:
        yield LedgerEntry(budget=target, kind=Kind.GRANT, gpu_seconds=gpu_seconds, **details)
        return
    details["kind"] = Kind.TRANSFER
    yield LedgerEntry(budget=source, gpu_seconds=-gpu_seconds, counterpart_id=target.account_id, **details)
    yield LedgerEntry(budget=target, gpu_seconds=gpu_seconds, counterpart_id=source.account_id, **details)


@transaction.atomic(savepoint=False)
def post(entries: Sequence[LedgerEntry]) -> None:
    """Append entries and move the balances with them. The caller holds the lock of their cluster.

    Charges come from `ClusterLedger.charge`, and refunds from `NetCharges.reverse`, with their funding codes. In a
    closed period, either becomes an adjustment and leaves the frozen figures as they are.
    """
    entries = [entry for entry in entries if entry.gpu_seconds]
    if not entries:
        return
    closed = set(Period.objects.filter(closed_at__isnull=False).values_list("pk", flat=True))
    own, charged, adjusted = Counter[int](), Counter[int](), Counter[int]()
    for entry in entries:
        entry.is_adjustment = entry.budget.period_id in closed
        if entry.kind in LedgerEntry.USE:
            (adjusted if entry.is_adjustment else charged)[entry.budget_id] -= entry.gpu_seconds
            continue
        if entry.is_adjustment:
            raise Conflict(f"{entry.budget.period} is closed, and its budgets are frozen.")
        entry.funding_code = entry.budget.funding_code
        if entry.kind in LedgerEntry.BUDGETING:
            own[entry.budget_id] += entry.gpu_seconds
    LedgerEntry.objects.bulk_create(entries, batch_size=1000)
    moves = [(own[pk], charged[pk], adjusted[pk], pk) for pk in sorted({*own, *charged, *adjusted})]
    # The ORM would take longer to write a thousand of these than the database takes to run them.
    with connection.cursor() as cursor:
        cursor.executemany(
            "UPDATE budgets_budget SET own_gpu_seconds = own_gpu_seconds + %s, "
            "charged_gpu_seconds = charged_gpu_seconds + %s, "
            "adjustment_gpu_seconds = adjustment_gpu_seconds + %s WHERE id = %s",
            moves,
        )


def recode_entries(cluster: Pool, since: datetime) -> None:
    """Move the charges and refunds dated from a moment on to the codes of their times, under the cluster's lock."""
    budgets = cluster.budgets.filter(period__ends_at__gt=since).select_related("period").in_bulk()
    charged = LedgerEntry.objects.filter(budget__in=budgets, kind__in=LedgerEntry.USE, effective_at__gte=since)
    fields = ("effective_at", "kind", "attempt_id", "job_id", "window_id", "reservation_id", "is_outside")
    codes, entries = FundingCodes(cluster), []
    sums = charged.values_list("budget", "funding_code", *fields).annotate(Sum("gpu_seconds"))
    for budget_id, old, *values, net in sums:
        budget, same = budgets[budget_id], dict(zip(fields, values, strict=True))
        if (new := codes.at(budget.account_id, budget.period, clock.epoch_s(same["effective_at"]))) != old:
            entries += [
                LedgerEntry(budget=budget, gpu_seconds=amount, funding_code=code, reason=RECODED, **same)
                for code, amount in ((old, -net), (new, net))
            ]
    post(entries)


def discrepancies(cluster: Pool) -> Iterator[str]:
    """Recompute every balance and frozen figure of a cluster from its entries, and name each one that differs."""
    entries = LedgerEntry.objects.filter(budget__cluster=cluster).values_list("budget", "kind", "is_adjustment")
    sums: dict[int, Counter[str]] = defaultdict(Counter)
    for budget_id, kind, is_adjustment, gpu_seconds in entries.annotate(Sum("gpu_seconds")):
        sums[budget_id]["adjustment" if is_adjustment else kind] += gpu_seconds
    moved, carried = Counter[str](), 0
    for budget in cluster.budgets.select_related("account", "period", "frozen"):
        posted = sums[budget.pk]
        moved[budget.period.name] += posted[Kind.TRANSFER]
        carried += posted[Kind.CARRY_IN] + posted[Kind.CARRY_OUT]
        for name, stored, summed in _balances(budget, posted):
            if stored != summed:
                where = f"{budget.account} on {cluster} in {budget.period}"
                yield f"{where} {name} {stored} GPU-seconds, but its entries add up to {summed}."
    for period, gpu_seconds in moved.items():
        if gpu_seconds:
            yield f"The transfers on {cluster} in {period} add up to {gpu_seconds} GPU-seconds instead of 0."
    if carried:
        yield f"What was carried in and out on {cluster} adds up to {carried} GPU-seconds instead of 0."


def _balances(budget: Budget, posted: Counter[str]) -> Iterator[tuple[str, int, int]]:
    """Each in words, as it is stored, and as the entries give it."""
    held, used = sum(posted[kind] for kind in LedgerEntry.BUDGETING), -sum(posted[kind] for kind in LedgerEntry.USE)
    yield "holds", budget.own_gpu_seconds, held
    yield "was charged", budget.charged_gpu_seconds, used
    yield "was adjusted by", budget.adjustment_gpu_seconds, -posted["adjustment"]
    if budget.period.closed_at:
        frozen = getattr(budget, "frozen", None)
        yield "was closed holding", frozen.budget_gpu_seconds if frozen else 0, held
        yield "was closed having used", frozen.used_gpu_seconds if frozen else 0, used
        yield "carried over", frozen.carried_gpu_seconds if frozen else 0, -posted[Kind.CARRY_OUT]
        yield "let lapse", frozen.lapsed_gpu_seconds if frozen else 0, -posted[Kind.LAPSE]
