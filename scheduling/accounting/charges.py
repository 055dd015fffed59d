"""What attempts cost. Each is charged for one span, cut at hours, days, periods and changes of its funding code."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.db.models import Q, QuerySet, Sum

from budgets import clock, ledger
from budgets.models import LedgerEntry, Period
from budgets.periods import Calendar
from budgets.reversals import NetCharges
from scheduling.accounting import running
from scheduling.models import Attempt, Cluster

CORRECTED = "Corrected by a later report."


class ChargeBatch:
    """Collects a cluster's charges and posts them together. The caller holds its lock, and saves the attempts."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.ledger = cluster, ledger.ClusterLedger(cluster)
        self.calendar = Calendar()
        self.entries: list[LedgerEntry] = []
        self._to_reverse: list[tuple[Attempt, int, LedgerEntry.Kind, str]] = []

    def charge_until(self, attempt: Attempt, until: datetime) -> None:
        """Move the end of the charged span. A late report may move it back, which gives the difference back."""
        if not (attempt.charged_from and attempt.charged_until):
            return
        until = max(until, attempt.charged_from)
        if (seconds := clock.seconds_between(attempt.charged_until, until)) < 0:
            self.give_back(attempt, -seconds, LedgerEntry.Kind.CHARGE, CORRECTED)
        elif seconds:
            self.entries += self._charges(attempt, clock.epoch_s(attempt.charged_until), clock.epoch_s(until))
        attempt.charged_until = until

    def give_back(self, attempt: Attempt, seconds: int, kind: LedgerEntry.Kind, reason: str) -> None:
        """Reverse the charges for its last so many seconds."""
        self._to_reverse.append((attempt, seconds, kind, reason))

    def post(self) -> None:
        ledger.post(self.entries)
        if self._to_reverse:
            ledger.post(list(self._reversals()))
        self.entries, self._to_reverse = [], []

    def pieces(self, start_s: int, end_s: int) -> Iterator[tuple[Period, int, int]]:
        """A span, cut at hours, days, periods and changes of funding codes."""
        changes_s = [each for each in self.ledger.codes.changes_s if start_s < each < end_s]
        for first_s, last_s in pairwise([start_s, *changes_s, end_s]):
            for slot in self.calendar.slots(first_s, last_s):
                yield slot.period, max(slot.start_s, first_s), min(slot.end_s, last_s)

    def _charges(self, attempt: Attempt, start_s: int, end_s: int) -> Iterator[LedgerEntry]:
        job, whose = attempt.job, {"attempt_id": attempt.pk, "job_id": attempt.job.pk}
        for period, first_s, last_s in self.pieces(start_s, end_s):
            yield self.ledger.charge(job.project_id, period, job.gpus * (last_s - first_s), first_s, **whose)

    def _reversals(self) -> Iterator[LedgerEntry]:
        attempt_ids = [attempt.pk for attempt, *_ in self._to_reverse]
        paid = NetCharges.by("attempt_id", LedgerEntry.objects.filter(attempt_id__in=attempt_ids))
        for attempt, seconds, kind, reason in self._to_reverse:
            yield from paid[attempt.pk].reverse(
                attempt.job.gpus * seconds, kind=kind, reason=reason, attempt_id=attempt.pk, job_id=attempt.job_id
            )


def split_at(batch: ChargeBatch, when: datetime, reason: str) -> Iterator[tuple[LedgerEntry, LedgerEntry]]:
    """Pairs of entries to post that cut the charges running across a moment in two, leaving refunded time refunded.

    The first takes back the part after the moment, and the second charges it again from the moment on.
    """
    hour, at_s = batch.calendar.hour_of(when), clock.epoch_s(when)
    running = batch.cluster.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=when))
    attempts = list(running.filter(charged_from__lt=when, charged_until__gt=when).select_related("job"))
    refunded_by_hand = Q(attempt_id=None, reservation_id=None, job_id__in=[attempt.job_id for attempt in attempts])
    entries = LedgerEntry.objects.filter(Q(attempt_id__in=[attempt.pk for attempt in attempts]) | refunded_by_hand)
    paid = NetCharges.by("job_id", entries.filter(effective_at__gte=hour, effective_at__lt=when))
    for attempt in attempts:
        assert attempt.charged_from
        job = attempt.job
        after = paid[job.pk].gpu_seconds - job.gpus * clock.seconds_between(max(hour, attempt.charged_from), when)
        same: dict[str, Any] = {"attempt_id": attempt.pk, "job_id": job.pk, "reason": reason}
        for back in paid[job.pk].reverse(max(0, after), kind=LedgerEntry.Kind.CHARGE, **same):
            yield back, batch.ledger.charge(job.project_id, back.budget.period, back.gpu_seconds, at_s, **same)
    yield from _split_reservations_at(batch, when, reason)


def _split_reservations_at(
    batch: ChargeBatch, when: datetime, reason: str
) -> Iterator[tuple[LedgerEntry, LedgerEntry]]:
    hour, at_s = batch.calendar.hour_of(when), clock.epoch_s(when)
    for charge in batch.cluster.reservation_charges.filter(starts_at__lt=when, ends_at__gt=when).select_related("job"):
        job, since = charge.job, max(hour, charge.starts_at)
        own_or_refunded_by_hand = Q(reservation_id=charge.pk) | Q(reservation_id=None, attempt_id=None)
        entries = LedgerEntry.objects.filter(own_or_refunded_by_hand, job_id=job.pk, budget__cluster=batch.cluster)
        paid = NetCharges.by("job_id", entries.filter(effective_at__gte=since, effective_at__lt=when))[job.pk]
        after = paid.gpu_seconds - charge.gpu_seconds_between(clock.epoch_s(since), at_s)
        same: dict[str, Any] = {"reservation_id": charge.pk, "job_id": job.pk, "reason": reason}
        for back in paid.reverse(max(0, after), kind=LedgerEntry.Kind.CHARGE, **same):
            yield back, batch.ledger.charge(job.project_id, back.budget.period, back.gpu_seconds, at_s, **same)


def recode_since(cluster: Cluster, since: datetime) -> None:
    """After codes were changed as of a past moment, move what has been charged since to the codes that held for it.

    The caller holds the cluster's lock.
    """
    pairs = split_at(ChargeBatch(cluster), since, ledger.RECODED)
    ledger.post([entry for back, again in pairs if again.funding_code != back.funding_code for entry in (back, again)])
    ledger.recode_entries(cluster, since)


def accruing(
    since: datetime, until: datetime, cluster: Cluster | None = None, projects: Collection[int] | None = None
) -> Counter[int]:
    """By project, the GPU-seconds that running attempts have used in a span and the ledger does not have yet."""
    totals: Counter[int] = Counter()
    since_s, until_s = clock.epoch_s(since), clock.epoch_s(until)
    for project_id, charged_until_s, gpus in running.charged_gpus(cluster, projects):
        if charged_until_s < until_s:
            totals[project_id] += gpus * max(0, until_s - max(charged_until_s, since_s))
    return totals


def charged_and_refunded(entries: QuerySet[LedgerEntry], *fields: str) -> dict[tuple[Any, ...], tuple[int, int]]:
    """In GPU-seconds, by the values of these fields."""
    kinds = {str(kind): Sum("gpu_seconds", filter=Q(kind=kind), default=0) for kind in LedgerEntry.USE}
    return {tuple(key): (-charge, refund) for *key, charge, refund in entries.values_list(*fields).annotate(**kinds)}


def discrepancies(cluster: Cluster) -> Iterator[str]:
    """Recompute what each attempt should have cost from its times, and name each one that the ledger differs on."""
    entries = LedgerEntry.objects.filter(budget__cluster=cluster, attempt_id__isnull=False)
    posted = charged_and_refunded(entries, "attempt_id")
    for attempt in cluster.attempts.select_related("job").iterator():
        until = attempt.ended_at or attempt.charged_until
        seconds = clock.seconds_between(attempt.charged_from, until) if attempt.charged_from and until else 0
        due = (attempt.job.gpus * max(0, seconds), attempt.refunded_gpu_seconds)
        if (found := posted.pop((attempt.pk,), (0, 0))) != due:
            yield (
                f"Attempt {attempt.number} of {attempt.job} should have been charged {due[0]} GPU-seconds and "
                f"refunded {due[1]}, but the ledger has {found[0]} and {found[1]}."
            )
    for (attempt_id,) in posted:
        yield f"The ledger of {cluster} has entries for attempt {attempt_id}, which did not run there."
    of_jobs = LedgerEntry.objects.filter(budget__cluster=cluster, job_id__isnull=False).values_list("job_id")
    for job_id, net in of_jobs.annotate(net=Sum("gpu_seconds")).filter(net__gt=0):
        yield f"Job {job_id} has been refunded {net} GPU-seconds more than it was charged on {cluster}."
