"""What work that Tranche did not start costs. The ledger gets its sums by budget and day, not each run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import QuerySet, Sum

from budgets import clock, ledger
from budgets.models import Account, Budget, LedgerEntry, Period
from budgets.periods import Calendar
from budgets.reversals import NetCharges
from budgets.units import HOUR_S
from scheduling import bulk
from scheduling.accounting.charges import CORRECTED
from scheduling.models import Cluster, OutsideUse


class ChargedSpan(NamedTuple):
    """GPUs that a project held from one epoch second to another. Negative GPUs take a charge back."""

    project_id: int
    gpus: int
    start_s: int
    end_s: int


def spans_for(project_id: int, gpus: int, gpu_share: float, start_s: int, end_s: int) -> list[ChargedSpan]:
    """The spans to charge for a run. A fraction of a GPU is charged as a whole GPU for that fraction of each hour.

    So every sum stays in whole GPU-seconds, and the ledger and the hourly usage agree wherever they cut a run.
    """
    if gpu_share == 1:
        return [ChargedSpan(project_id, gpus, start_s, end_s)]
    hours = pairwise([*range(0, end_s - start_s, HOUR_S), end_s - start_s])
    held = ((start_s + first_s, int(gpu_share * last_s) - int(gpu_share * first_s)) for first_s, last_s in hours)
    return [ChargedSpan(project_id, gpus, at_s, at_s + held_s) for at_s, held_s in held if held_s]


def spans_of(uses: QuerySet[OutsideUse], payer_id: int | None = None) -> Iterator[ChargedSpan]:
    """Of those that have started. One without a project is left out, unless a payer is given."""
    rows = uses.values_list("project", "gpus", "gpu_share", bulk.epoch_s_of("started_at"), bulk.epoch_s_of("until"))
    for project_id, gpus, gpu_share, start_s, end_s in rows.iterator():
        if start_s and (charged_id := project_id or payer_id):
            yield from spans_for(charged_id, gpus, gpu_share, start_s, end_s)


class DailyCharges:
    """GPU-seconds by project and local day. A day is cut where a period ends, and where a funding code changes."""

    def __init__(self, cluster: Cluster) -> None:
        self.ledger = ledger.ClusterLedger(cluster)
        self.gpu_seconds: Counter[tuple[int, int]] = Counter()
        self.periods: dict[int, Period] = {}
        self._ends_s: dict[int, int] = {}
        self._day_by_hour: dict[int, tuple[int, int]] = {}
        self._calendar = Calendar()

    def add(self, span: ChargedSpan) -> None:
        project_id, gpus, at_s, end_s = span
        while at_s < end_s:
            day_s, next_day_s = self._day(at_s)
            self.gpu_seconds[project_id, day_s] += gpus * (min(end_s, next_day_s) - at_s)
            at_s = next_day_s

    def post(self) -> None:
        """Write the ledger entries. A negative sum reverses that day's charges. The caller holds the cluster's lock."""
        sums = sorted((day_s, project_id, amount) for (project_id, day_s), amount in self.gpu_seconds.items() if amount)
        payers: dict[Period, set[int]] = defaultdict(set)
        for day_s, project_id, _ in sums:
            payers[self.periods[day_s]].add(project_id)
        budgets = {period.pk: self.ledger.budgets(project_ids, period) for period, project_ids in payers.items()}
        due = [(day_s, budgets[self.periods[day_s].pk][project_id], amount) for day_s, project_id, amount in sums]
        corrected = {budget.pk for _, budget, amount in due if amount < 0}
        paid = NetCharges.by("budget", LedgerEntry.objects.filter(budget__in=corrected, job_id=None, is_outside=True))
        for first in range(0, len(due), 5000):
            ledger.post([entry for each in due[first : first + 5000] for entry in self._entries(*each, paid)])

    def _entries(
        self, day_s: int, budget: Budget, gpu_seconds: int, paid: Mapping[int, NetCharges]
    ) -> list[LedgerEntry]:
        same: dict[str, Any] = {"kind": LedgerEntry.Kind.CHARGE, "is_outside": True}
        if gpu_seconds < 0:
            end = clock.moment(self._ends_s[day_s])
            return paid[budget.pk].reverse(-gpu_seconds, before=end, reason=CORRECTED, **same)
        same |= {"effective_at": clock.moment(day_s), "reason": "Work that Tranche did not start."}
        code = self.ledger.codes.first_from(budget.account_id, self.periods[day_s], day_s)
        return [LedgerEntry(budget=budget, gpu_seconds=-gpu_seconds, funding_code=code, **same)]

    def _day(self, at_s: int) -> tuple[int, int]:
        day = self._day_by_hour.get(at_s // HOUR_S)
        if day is None or not day[0] <= at_s < day[1]:
            day = self._day_by_hour[at_s // HOUR_S] = self._look_up(at_s)
        return day

    def _look_up(self, at_s: int) -> tuple[int, int]:
        period, start_s, end_s = self._calendar.day_at(at_s)
        changes_s = [each for each in self.ledger.codes.changes_s if start_s < each < end_s]
        start_s = max([start_s, *(each for each in changes_s if each <= at_s)])
        end_s = min([end_s, *(each for each in changes_s if each > at_s)])
        self.periods[start_s], self._ends_s[start_s] = period, end_s
        return start_s, end_s


def repost(cluster: Cluster, period: Period, reason: str) -> None:
    """Reverse a period's charges for outside work, and post them again from its runs, by the days of today's zone."""
    daily, start_s, end_s = DailyCharges(cluster), clock.epoch_s(period.starts_at), clock.epoch_s(period.ends_at)
    for span in spans_of(cluster.outside_uses.filter(until__gt=period.starts_at, started_at__lt=period.ends_at)):
        daily.add(span._replace(start_s=max(span.start_s, start_s), end_s=min(span.end_s, end_s)))
    entries = LedgerEntry.objects.filter(budget__in=cluster.budgets.filter(period=period), job_id=None, is_outside=True)
    for paid in NetCharges.by("budget", entries).values():
        ledger.post(paid.reverse(paid.gpu_seconds, kind=LedgerEntry.Kind.CHARGE, is_outside=True, reason=reason))
    daily.post()


def discrepancies(cluster: Cluster) -> Iterator[str]:
    """Recompute what outside work should have cost each budget, and name each one that the ledger differs on."""
    daily, due = DailyCharges(cluster), Counter[tuple[int, int]]()
    for span in spans_of(cluster.outside_uses.all()):
        daily.add(span)
    for (project_id, day_s), gpu_seconds in daily.gpu_seconds.items():
        due[project_id, daily.periods[day_s].pk] += gpu_seconds
    entries = LedgerEntry.objects.filter(budget__cluster=cluster, is_outside=True)
    sums = entries.values_list("budget__account", "budget__period").annotate(Sum("gpu_seconds"))
    posted = Counter({(project_id, period_id): -gpu_seconds for project_id, period_id, gpu_seconds in sums})
    for key in sorted(due.keys() | posted.keys()):
        if due[key] != posted[key]:
            yield (
                f"{Account.objects.get(pk=key[0])} on {cluster} in {Period.objects.get(pk=key[1])} should have been "
                f"charged {due[key]} GPU-seconds for work that Tranche did not start, but the ledger has {posted[key]}."
            )
