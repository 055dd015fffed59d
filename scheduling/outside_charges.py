"""What work that Tranche did not start costs. The ledger gets its sums by budget and day, not each run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from django.db.models import QuerySet, Sum
from django.utils import timezone

from budgets import clock, ledger
from budgets.models import Account, LedgerEntry, Period
from budgets.periods import period_at
from budgets.units import HOUR_S
from scheduling import bulk
from scheduling.models import Cluster, OutsideUse
from scheduling.rollups import midnight


class Stay(NamedTuple):
    """GPUs that a project held from one epoch second to another. Negative GPUs take a charge back."""

    project_id: int
    gpus: int
    start_s: int
    end_s: int


def stays_of(uses: QuerySet[OutsideUse], payer_id: int | None = None) -> Iterator[Stay]:
    """Of those that have started. One without a project is left out, unless a payer is given."""
    rows = uses.values_list("project", "gpus", bulk.epoch_s_of("started_at"), bulk.epoch_s_of("until"))
    for project_id, gpus, start_s, end_s in rows.iterator():
        if start_s and (charged_id := project_id or payer_id):
            yield Stay(charged_id, gpus, start_s, end_s)


class Tally:
    """GPU-seconds by project and local day. A day that lies in two periods counts as two."""

    def __init__(self) -> None:
        self.gpu_seconds: Counter[tuple[int, int]] = Counter()
        self.periods: dict[int, Period] = {}
        self._day_by_hour: dict[int, tuple[int, int]] = {}

    def add(self, stay: Stay) -> None:
        project_id, gpus, at_s, end_s = stay
        while at_s < end_s:
            day_s, next_day_s = self._day(at_s)
            self.gpu_seconds[project_id, day_s] += gpus * (min(end_s, next_day_s) - at_s)
            at_s = next_day_s

    def post(self, cluster: Cluster) -> None:
        """The caller holds the cluster's lock."""
        books, sums = ledger.Books(cluster), sorted(self.gpu_seconds.items(), key=lambda item: item[0][::-1])
        payers: dict[Period, set[int]] = defaultdict(set)
        for (project_id, day_s), gpu_seconds in sums:
            if gpu_seconds:
                payers[self.periods[day_s]].add(project_id)
        budgets = {period.pk: books.budgets(project_ids, period) for period, project_ids in payers.items()}
        for first in range(0, len(sums), 5000):
            ledger.post(
                [
                    LedgerEntry(
                        budget=budgets[self.periods[day_s].pk][project_id],
                        kind=LedgerEntry.Kind.CHARGE,
                        gpu_seconds=-gpu_seconds,
                        effective_at=clock.moment(day_s),
                        is_outside=True,
                        reason="Work that Tranche did not start." if gpu_seconds > 0 else "Settled by a late report.",
                    )
                    for (project_id, day_s), gpu_seconds in sums[first : first + 5000]
                    if gpu_seconds
                ]
            )

    def _day(self, at_s: int) -> tuple[int, int]:
        day = self._day_by_hour.get(at_s // HOUR_S)
        if day is None or not day[0] <= at_s < day[1]:
            day = self._day_by_hour[at_s // HOUR_S] = self._look_up(at_s)
        return day

    def _look_up(self, at_s: int) -> tuple[int, int]:
        when = clock.moment(at_s)
        date = timezone.localdate(when)
        period = self.periods.get(clock.epoch_s(midnight(date)))
        if not (period and when < period.ends_at):
            period = period_at(when)
        start_s = clock.epoch_s(max(midnight(date), period.starts_at))
        self.periods[start_s] = period
        return start_s, max(at_s + 1, clock.epoch_s(min(midnight(date + timedelta(days=1)), period.ends_at)))


def discrepancies(cluster: Cluster) -> Iterator[str]:
    """Recompute what outside work should have cost each budget, and name each one that the ledger differs on."""
    tally, due = Tally(), Counter[tuple[int, int]]()
    for stay in stays_of(cluster.outside_uses.all()):
        tally.add(stay)
    for (project_id, day_s), gpu_seconds in tally.gpu_seconds.items():
        due[project_id, tally.periods[day_s].pk] += gpu_seconds
    entries = LedgerEntry.objects.filter(budget__cluster=cluster, is_outside=True)
    sums = entries.values_list("budget__account", "budget__period").annotate(Sum("gpu_seconds"))
    posted = Counter({(project_id, period_id): -gpu_seconds for project_id, period_id, gpu_seconds in sums})
    for key in sorted(due.keys() | posted.keys()):
        if due[key] != posted[key]:
            yield (
                f"{Account.objects.get(pk=key[0])} on {cluster} in {Period.objects.get(pk=key[1])} should have been "
                f"charged {due[key]} GPU-seconds for work that Tranche did not start, but the ledger has {posted[key]}."
            )
