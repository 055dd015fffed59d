"""Whether used, idle and down GPU-hours add up to a cluster's capacity.

None is the remainder of the others. Use comes from the ledger, idle time from the launcher's starts and ends as they
were metered, and capacity and down time from the inventory. So a charge that is missing or doubled leaves a
difference, and so do an hour that was not metered and a GPU that was held twice.
"""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, Sum

from budgets import clock
from budgets.models import LedgerEntry, Period
from budgets.periods import Calendar
from portal.reports.spending import rare_entries
from scheduling.capacity import Supply
from scheduling.models import Cluster, HourlyTally
from scheduling.outside_charges import stays_of
from scheduling.tallies import Count

# A job keeps its GPUs for a moment after its node has left the inventory.
TOLERATED_EXCESS = 0.001


@dataclass
class Reconciliation:
    """In GPU-seconds, over the whole hours that have been metered since the cluster's first inventory."""

    cluster: Cluster
    starts_at: datetime
    ends_at: datetime
    jobs: int = 0
    outside: int = 0
    free: int = 0
    idle: int = 0
    down: int = 0
    capacity: int = 0
    excess: int = 0
    """Held beyond what the cluster had in that hour."""

    @property
    def used(self) -> int:
        return self.jobs + self.outside + self.free

    @property
    def accounted(self) -> int:
        return self.used + self.idle + self.down

    @property
    def difference(self) -> int:
        return self.accounted - self.capacity

    @property
    def adds_up(self) -> bool:
        return self.difference == self.excess <= TOLERATED_EXCESS * self.capacity


def reconcile(cluster: Cluster, period: Period) -> Reconciliation:
    calendar, first = Calendar(), cluster.capacity_records.first()
    start, end = period.starts_at, period.ends_at
    if cluster.metered_until < end:
        end = max(start, clock.moment(calendar.slot_at(clock.epoch_s(cluster.metered_until)).start_s))
    if first and first.at > start:
        start = min(end, clock.moment(calendar.slot_at(clock.epoch_s(first.at) - 1).end_s))
    found = Reconciliation(cluster, start, end)
    if start < end:
        _add_charges(found, period)
        _add_hours(found, period, Supply(cluster, calendar, start, end))
    return found


def _add_charges(found: Reconciliation, period: Period) -> None:
    """A refund leaves the GPUs used, and a window that was kept empty leaves them idle."""
    budgets = found.cluster.budgets.filter(period=period)
    entries = LedgerEntry.objects.filter(budget__in=budgets)
    of_jobs = Q(job_id__gt=0, effective_at__gte=found.starts_at, effective_at__lt=found.ends_at)
    refunds = rare_entries(budgets).filter(of_jobs, kind=LedgerEntry.Kind.REFUND)
    net, refunded, outside = (
        each.aggregate(sum=Sum("gpu_seconds", default=0))["sum"]
        for each in (entries.filter(of_jobs), refunds, entries.filter(job_id=None, is_outside=True))
    )
    found.jobs, found.outside = refunded - net, -outside
    # The ledger has outside work by the day, so the hours that are left out are taken from the runs themselves.
    for start, end in ((period.starts_at, found.starts_at), (found.ends_at, period.ends_at)):
        if start < end:
            stays = stays_of(found.cluster.outside_uses.filter(until__gt=start, started_at__lt=end))
            first_s, last_s = clock.epoch_s(start), clock.epoch_s(end)
            found.outside -= sum(each.gpus * (min(each.end_s, last_s) - max(each.start_s, first_s)) for each in stays)


def _add_hours(found: Reconciliation, period: Period, supply: Supply) -> None:
    tallies = HourlyTally.objects.filter(cluster=found.cluster, period=period)
    hours = {clock.epoch_s(at): counts for at, counts in tallies.values_list("starts_at", "counts")}
    for slot, whole in supply.whole.items():
        in_service, held, free = (
            hours.get(slot.start_s, {}).get(name, 0) for name in (Count.CAPACITY, Count.HELD, Count.FREE)
        )
        found.capacity += whole
        found.free += free
        found.idle += in_service - held
        # Where work runs on a node that is out of service, its GPUs are used and not down.
        found.down += max(0, whole - max(supply.available[slot], in_service))
        found.excess += max(0, held - whole)
