"""Each hour's charges, and its wanted, owed and delivered GPU-seconds. Running it more often changes no result."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from django.db import transaction
from django.db.models import Q, Sum

from budgets import clock
from budgets.entitlement import passed
from budgets.models import Budget, LedgerEntry, Phase
from budgets.periods import Calendar, Slot
from scheduling import rollups
from scheduling.charges import Bill
from scheduling.models import Attempt, Cluster, HourlyUsage, Job, Window
from scheduling.occurrences import windows_during

BySlot = dict[Slot, Counter[int]]


@transaction.atomic
def meter(cluster: Cluster) -> None:
    """Charge the hours that have ended, and rewrite the usage of those that are not final, the present one included."""
    cluster.lock()
    bill, now = Bill(cluster), clock.now()
    start, this_hour = (
        clock.moment(bill.calendar.slot_at(clock.epoch_s(when)).start_s) for when in (cluster.metered_until, now)
    )
    attempts = list(cluster.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=start)).select_related("job"))
    running = [each for each in attempts if not each.ended_at and each.charged_until and each.charged_until < this_hour]
    for attempt in running:
        bill.charge_until(attempt, this_hour)
    Attempt.objects.filter(pk__in=[attempt.pk for attempt in running]).update(charged_until=this_hour)
    bill.entries += _charges_for_empty_windows(cluster, bill, attempts, start, this_hour)
    bill.post()

    open_hours = cluster.usage.filter(starts_at__gte=start)
    old, new = list(open_hours), list(_Span(cluster, bill.calendar, start, now).usage(attempts))
    open_hours.delete()
    HourlyUsage.objects.bulk_create(new, batch_size=1000)
    rollups.roll_up(cluster, old, new)
    cluster.metered_until = this_hour
    cluster.save(update_fields=["metered_until"])


def reopen_since(cluster: Cluster, when: datetime) -> None:
    """Have hours counted again, because a late report has changed them. The caller holds the cluster's lock."""
    if when < cluster.metered_until:
        cluster.metered_until = when
        cluster.save(update_fields=["metered_until"])


class _Span:
    def __init__(self, cluster: Cluster, calendar: Calendar, start: datetime, end: datetime) -> None:
        self.cluster, self.calendar, self.start, self.end = cluster, calendar, start, end

    def usage(self, attempts: list[Attempt]) -> Iterator[HourlyUsage]:
        wanted: BySlot = defaultdict(Counter)
        delivered: BySlot = defaultdict(Counter)
        free: BySlot = defaultdict(Counter)
        waited = self.cluster.jobs.filter(Q(ended_at=None) | Q(ended_at__gt=self.start), queued_at__isnull=False)
        for job in waited.exclude(job_class=Job.Class.FREE):
            self._count(wanted, job, job.queued_at, job.ended_at)
        for attempt in attempts:
            job = attempt.job
            if attempt.protection_s:
                upgraded = attempt.started_at != attempt.charged_from
                self._count(wanted, job, attempt.charged_from if upgraded else attempt.queued_at, attempt.ended_at)
            self._count(delivered, job, attempt.charged_from, attempt.ended_at)
            self._count(free, job, attempt.started_at, attempt.charged_from or attempt.ended_at)

        entitled, caps = self._entitled(), self._caps()
        for slot in self.calendar.slots(clock.epoch_s(self.start), clock.epoch_s(self.end)):
            for project_id in wanted[slot].keys() | delivered[slot].keys() | free[slot].keys():
                want, got = wanted[slot][project_id], delivered[slot][project_id]
                if (cap_gpus := caps.get((project_id, slot.period.pk))) is not None:
                    want = min(want, max(got, cap_gpus * slot.overlap_s(slot.start_s, clock.epoch_s(self.end))))
                yield HourlyUsage(
                    cluster=self.cluster,
                    project_id=project_id,
                    period=slot.period,
                    starts_at=clock.moment(slot.start_s),
                    wanted_gpu_seconds=want,
                    owed_gpu_seconds=min(want, entitled[slot][project_id]),
                    delivered_gpu_seconds=got,
                    free_gpu_seconds=free[slot][project_id],
                )

    def _pieces(self, start: datetime, end: datetime | None) -> Iterator[tuple[Slot, int]]:
        """Each slot that a span touches inside this one, with the seconds that it has there."""
        start_s, end_s = clock.epoch_s(max(start, self.start)), clock.epoch_s(min(end or self.end, self.end))
        return ((slot, slot.overlap_s(start_s, end_s)) for slot in self.calendar.slots(start_s, end_s))

    def _count(self, totals: BySlot, job: Job, start: datetime | None, end: datetime | None) -> None:
        for slot, seconds in self._pieces(start, end) if start else ():
            totals[slot][job.project_id] += job.gpus * seconds

    def _entitled(self) -> BySlot:
        """Entitlements, shrunk in proportion in any hour when the cluster could not have met them all."""
        entitled: BySlot = defaultdict(Counter)
        start_s, end_s = clock.epoch_s(self.start), clock.epoch_s(self.end)
        phases = Phase.objects.filter(budget__cluster=self.cluster, ends_s__gt=start_s, starts_s__lt=end_s)
        for project_id, *span in phases.values_list("budget__account", "starts_s", "ends_s", "gpu_seconds"):
            for slot in self.calendar.slots(max(span[0], start_s), min(span[1], end_s)):
                before, after = (passed(span[0], span[1], span[2], at) for at in (slot.start_s, min(slot.end_s, end_s)))
                entitled[slot][project_id] += after - before
        capacity = self._capacity()
        for slot, shares in entitled.items():
            if (total := shares.total()) > capacity[slot]:
                entitled[slot] = Counter({project: due * capacity[slot] // total for project, due in shares.items()})
        return entitled

    def _capacity(self) -> Counter[Slot]:
        """Available GPU-seconds: those of healthy nodes, less any under maintenance."""
        records = self.cluster.capacity_records
        steps = [*records.filter(at__lte=self.start).reverse()[:1], *records.filter(at__gt=self.start)]
        capacity: Counter[Slot] = Counter()
        for record, following in pairwise([*steps, None]):
            assert record is not None
            for slot, seconds in self._pieces(record.at, following.at if following else None):
                capacity[slot] += record.available_gpus * seconds
        for window, opens, closes in windows_during(self.cluster, self.start, self.end):
            if window.kind == Window.Kind.MAINTENANCE:
                for slot, seconds in self._pieces(opens, closes):
                    capacity[slot] = max(0, capacity[slot] - window.gpus * seconds)
        return capacity

    def _caps(self) -> dict[tuple[int, int], int | None]:
        capped = Budget.objects.filter(cluster=self.cluster, cap_gpus__isnull=False, period__ends_at__gt=self.start)
        return {(budget.account_id, budget.period_id): budget.cap_gpus for budget in capped}


def _charges_for_empty_windows(
    cluster: Cluster, bill: Bill, attempts: list[Attempt], start: datetime, end: datetime
) -> Iterator[LedgerEntry]:
    """The owner of an exclusive window pays for all of it: for its jobs as always, and here for what stood empty."""
    owned: dict[int, list[tuple[Window, int, int]]] = defaultdict(list)
    for window, opens, closes in windows_during(cluster, start, end):
        if window.kind == Window.Kind.EXCLUSIVE and window.owner_id:
            owned[window.owner_id].append((window, clock.epoch_s(max(opens, start)), clock.epoch_s(min(closes, end))))
    for owner_id, spans in owned.items():
        stays = [
            (each.job.gpus, clock.epoch_s(each.charged_from), clock.epoch_s(each.ended_at or end))
            for each in attempts
            if each.job.project_id == owner_id and each.charged_from
        ]
        due: Counter[tuple[Window, Slot]] = Counter()
        for first_s, last_s in pairwise(sorted({edge for span in (*spans, *stays) for edge in span[1:]})):
            held = sum(gpus for gpus, since_s, until_s in stays if since_s <= first_s < until_s)
            for window, opens_s, closes_s in spans:
                if opens_s <= first_s < closes_s:
                    for slot in bill.calendar.slots(first_s, last_s):
                        due[window, slot] += max(0, window.gpus - held) * slot.overlap_s(first_s, last_s)
                    held = max(0, held - window.gpus)
        for (window, slot), gpu_seconds in due.items():
            hour = clock.moment(slot.start_s)
            earlier = LedgerEntry.objects.filter(window_id=window.pk, effective_at=hour)
            yield LedgerEntry(
                budget=bill.books.budget(owner_id, slot.period),
                kind=LedgerEntry.Kind.CHARGE,
                gpu_seconds=-gpu_seconds - earlier.aggregate(sum=Sum("gpu_seconds", default=0))["sum"],
                effective_at=hour,
                window_id=window.pk,
                reason=f"Kept empty in the window “{window}”.",
            )
