"""Writing to the ledger, and checking the balances that are derived from it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from django.db import connection, transaction
from django.db.models import Q, Sum
from django.db.models.functions import Coalesce

from budgets.models import Budget, LedgerEntry, Period, Pool


class Books:
    """The budgets of one cluster, opened as they are needed. The caller holds the cluster's lock."""

    def __init__(self, cluster: Pool) -> None:
        self.cluster = cluster
        self._budgets: dict[tuple[int, int], Budget] = {}

    def budget(self, account_id: int, period: Period) -> Budget:
        key = (account_id, period.pk)
        if key not in self._budgets:
            self._budgets[key], _ = Budget.objects.get_or_create(
                account_id=account_id, cluster_id=self.cluster.pk, period=period
            )
        return self._budgets[key]

    def budgets(self, account_ids: Collection[int], period: Period) -> dict[int, Budget]:
        """Many at once, as they stand now, by account."""
        rows = Budget.objects.filter(cluster_id=self.cluster.pk, period=period, account__in=account_ids)
        found = {budget.account_id: budget for budget in rows}
        new = [
            Budget(account_id=pk, cluster_id=self.cluster.pk, period=period) for pk in account_ids if pk not in found
        ]
        return found | {budget.account_id: budget for budget in Budget.objects.bulk_create(new)}


def moving(gpu_seconds: int, source: Budget | None, target: Budget, **details: object) -> Iterator[LedgerEntry]:
    """The two entries of a transfer, or without a source the one of a grant."""
    if source is None:
        yield LedgerEntry(budget=target, kind=LedgerEntry.Kind.GRANT, gpu_seconds=gpu_seconds, **details)
        return
    for one, other, amount in [(source, target, -gpu_seconds), (target, source, gpu_seconds)]:
        kind = LedgerEntry.Kind.TRANSFER
        yield LedgerEntry(budget=one, kind=kind, gpu_seconds=amount, counterpart_id=other.account_id, **details)


@transaction.atomic(savepoint=False)
def post(entries: Sequence[LedgerEntry]) -> None:
    """Append entries and move the balances with them. The caller holds the lock of their cluster."""
    entries = [entry for entry in entries if entry.gpu_seconds]
    if not entries:
        return
    own: Counter[int] = Counter()
    charged: Counter[int] = Counter()
    for entry in entries:
        entry.funding_code = entry.budget.funding_code
        if entry.kind in LedgerEntry.USE:
            charged[entry.budget_id] -= entry.gpu_seconds
        else:
            own[entry.budget_id] += entry.gpu_seconds
    LedgerEntry.objects.bulk_create(entries, batch_size=1000)
    moves = [(own[budget_id], charged[budget_id], budget_id) for budget_id in sorted(own.keys() | charged.keys())]
    # The ORM would take longer to write a thousand of these than the database takes to run them.
    with connection.cursor() as cursor:
        cursor.executemany(
            "UPDATE budgets_budget SET own_gpu_seconds = own_gpu_seconds + %s, "
            "charged_gpu_seconds = charged_gpu_seconds + %s WHERE id = %s",
            moves,
        )


def discrepancies(cluster: Pool) -> Iterator[str]:
    """Recompute every balance of a cluster from its entries, and name each one that differs."""
    is_use = Q(entries__kind__in=LedgerEntry.USE)
    budgets = cluster.budgets.select_related("account", "period").annotate(
        total=Coalesce(Sum("entries__gpu_seconds"), 0),
        use=Coalesce(Sum("entries__gpu_seconds", filter=is_use), 0),
        moved=Coalesce(Sum("entries__gpu_seconds", filter=Q(entries__kind=LedgerEntry.Kind.TRANSFER)), 0),
    )
    moved: Counter[str] = Counter()
    for budget in budgets:
        moved[budget.period.name] += budget.moved
        for name, stored, summed in [
            ("holds", budget.own_gpu_seconds, budget.total - budget.use),
            ("was charged", budget.charged_gpu_seconds, -budget.use),
        ]:
            if stored != summed:
                where = f"{budget.account} on {cluster} in {budget.period}"
                yield f"{where} {name} {stored} GPU-seconds, but its entries add up to {summed}."
    for period, gpu_seconds in moved.items():
        if gpu_seconds:
            yield f"The transfers on {cluster} in {period} add up to {gpu_seconds} GPU-seconds instead of 0."
