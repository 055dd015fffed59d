"""What a waiting job pays for the GPUs that are kept for it, and when it gets that back.

The engine prices holds and promises. This module records its figures and posts them to the ledger.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from django.db.models import F, Q, QuerySet, Sum

from budgets import clock, ledger
from budgets.models import LedgerEntry
from budgets.refunds import NetCharges
from scheduling import engine
from scheduling.accounting.charges import ChargeBatch, charged_and_refunded
from scheduling.clusters.contracts import TERMS
from scheduling.models import Attempt, ChargedReservation, Cluster, Decision, Job

FAULTS_OF_THE_CLUSTER = ("lost-capacity", "capacity-lost", "stale", "paused")
"""The codes of voided reservations that are refunded. A full cap is not among them: the holder could fill it."""
REFUNDED = "Kept in vain, through a fault of the cluster."


def settle(
    cluster: Cluster, scheduler: engine.Engine, voided: Mapping[int, engine.Reason], newly_ended: Collection[int]
) -> None:
    """Post what the engine has charged, and refund each wait that a fault of the cluster has just made useless.

    The caller holds the cluster's lock, and stores the engine's memory afterwards in the same transaction.
    """
    _charge(cluster, scheduler.take_charges())
    for wait in (*_waits_voided(voided), *_waits_for_lost_attempts(newly_ended)):
        # What an operator has refunded of an ended job may include these charges.
        _refund(cluster.reservation_charges.filter(wait, refunded_at=None, job__refunds=None), scheduler)


def _waits_voided(voided: Mapping[int, engine.Reason]) -> Iterator[Q]:
    if job_ids := [job_id for job_id, reason in voided.items() if reason.code in FAULTS_OF_THE_CLUSTER]:
        yield Q(job__in=job_ids, ends_at__gt=F("job__queued_at"))


def _waits_for_lost_attempts(attempt_ids: Collection[int]) -> Iterator[Q]:
    """Those for attempts of which nothing is left to pay, because a node's fault has cost them all their work."""
    if not attempt_ids:
        return
    lost = Attempt.objects.filter(pk__in=attempt_ids, outcome=Attempt.Outcome.LOST)
    for attempt in lost.select_related("job").defer("log"):
        if attempt.refunded_gpu_seconds == attempt.charged_gpu_seconds:
            yield Q(job=attempt.job_id, ends_at__gt=attempt.queued_at, ends_at__lte=attempt.placed_at)


def _charge(cluster: Cluster, priced: Sequence[engine.ReservationCharge]) -> None:
    if not priced:
        return
    batch = ChargeBatch(cluster)
    charges = ChargedReservation.objects.bulk_create(
        ChargedReservation(
            job_id=each.job,
            cluster=cluster,
            kind=each.kind,
            gpu_seconds=each.gpu_seconds,
            starts_at=clock.moment(each.starts_at),
            ends_at=clock.moment(each.ends_at),
        )
        for each in priced
    )
    for each, charge in zip(priced, charges, strict=True):
        same = {"job_id": charge.job_id, "reservation_id": charge.pk, "reason": charge.get_kind_display()}
        for period, first_s, last_s in batch.pieces(*charge.span_s):
            gpu_seconds = charge.gpu_seconds_between(first_s, last_s)
            batch.entries.append(batch.ledger.charge(each.project, period, gpu_seconds, first_s, **same))
    batch.post()


def _refund(charges: QuerySet[ChargedReservation], scheduler: engine.Engine) -> None:
    if not (standing := list(charges.select_related("job"))):
        return
    entries = LedgerEntry.objects.filter(job_id__in={each.job_id for each in standing}, reservation_id__isnull=False)
    paid, refunds = NetCharges.by("reservation_id", entries), []
    for charge in standing:
        job, (start_s, end_s) = charge.job, charge.span_s
        refunds += paid[charge.pk].reverse(
            charge.gpu_seconds, kind=LedgerEntry.Kind.REFUND, reason=REFUNDED, job_id=job.pk, reservation_id=charge.pk
        )
        gpus = math.ceil(charge.gpu_seconds / (end_s - start_s))
        scheduler.record_use(job.project_id, -gpus, start_s, start_s + charge.gpu_seconds // gpus)
    ledger.post(refunds)
    ChargedReservation.objects.filter(pk__in=[each.pk for each in standing]).update(refunded_at=clock.now())


def cost_of_debugging(owner_id: int, cluster: Cluster, since: datetime) -> int:
    """In GPU-seconds, what a person's debug jobs have paid for holds and promises, or are about to."""
    charges = cluster.reservation_charges.filter(ends_at__gt=since, refunded_at=None)
    own = charges.filter(job__owner=owner_id, job__job_class=Job.Class.DEBUG)
    return int(own.aggregate(sum=Sum("gpu_seconds", default=0))["sum"]) + _owed_by_cancelled(owner_id, cluster)


def _owed_by_cancelled(owner_id: int, cluster: Cluster) -> int:
    """A debug job that is cancelled while its victims have notice is charged only when that notice runs out."""
    now = clock.now()
    earliest = now - timedelta(seconds=TERMS["notice_s"].most)
    cancelled = Job.objects.filter(job_class=Job.Class.DEBUG, owner=owner_id, state=Job.State.CANCELLED)
    lately = cancelled.filter(ended_at__gt=earliest, queued_at__isnull=False)
    jobs = lately.only("replicas", "gpus_per_replica").in_bulk()
    victims = cluster.attempts.filter(Q(ended_at=None) | Q(ended_at__gt=earliest))
    notices = Decision.objects.filter(attempt__in=victims, for_job__in=jobs, kind=Decision.Kind.NOTICE)
    owed = Counter[int]()
    for job_id, at, notice_s in notices.values_list("for_job", "at", "attempt__notice_s"):
        if now < at + timedelta(seconds=notice_s):
            owed[job_id] = max(owed[job_id], jobs[job_id].gpus * notice_s)
    return owed.total()


def discrepancies(cluster: Cluster) -> Iterator[str]:
    """Name each hold or promise that the ledger has charged or refunded otherwise than it was priced."""
    entries = LedgerEntry.objects.filter(budget__cluster=cluster, reservation_id__isnull=False)
    posted = charged_and_refunded(entries, "reservation_id", "job_id")
    for charge in cluster.reservation_charges.iterator():
        due = (charge.gpu_seconds, charge.gpu_seconds - charge.net_gpu_seconds)
        if (found := posted.pop((charge.pk, charge.job_id), (0, 0))) != due:
            yield (
                f"A {charge.kind} of job {charge.job_id} should have been charged {due[0]} GPU-seconds and "
                f"refunded {due[1]}, but the ledger has {found[0]} and {found[1]}."
            )
    for _, job_id in posted:
        yield f"The ledger of {cluster} has entries for a hold or promise that job {job_id} did not have there."
