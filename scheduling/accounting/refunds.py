"""Refunding what a fault of the cluster has cost a job. `governance/manual_refunds.py` has the refunds by hand."""

import math
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta

from django.db.models import F, Q, QuerySet

from budgets import clock, ledger
from budgets.models import LedgerEntry
from budgets.reversals import NetCharges
from scheduling import engine
from scheduling.accounting.charges import ChargeBatch
from scheduling.clusters.contracts import Contracts
from scheduling.models import Attempt, ChargedReservation, Cluster

FAULTS_OF_THE_CLUSTER = ("lost-capacity", "capacity-lost", "stale", "paused")
"""The codes of voided reservations that are refunded. A full cap is not among them: the holder could fill it."""
REFUNDED = "Kept in vain, through a fault of the cluster."


def refund_lost_work(batch: ChargeBatch, attempt: Attempt, ended_at: datetime) -> None:
    if seconds := refundable_s(attempt, ended_at, Contracts(batch.cluster)):
        cause = "an emergency stop" if attempt.outcome == Attempt.Outcome.EMERGENCY else "a node's fault"
        batch.give_back(attempt, seconds, LedgerEntry.Kind.REFUND, f"Work lost to {cause}.")
        attempt.refunded_from = ended_at - timedelta(seconds=seconds)


def refundable_s(attempt: Attempt, ended_at: datetime, contracts: Contracts) -> int:
    """What a fault or an emergency stop refunds: the charged seconds since the attempt's last checkpoint.

    It is at most its project's longest protection.
    """
    if not attempt.charged_from:
        return 0
    saved_at = max(attempt.charged_from, attempt.checkpointed_at or attempt.charged_from)
    lost_s = max(0, clock.seconds_between(saved_at, ended_at))
    return min(lost_s, contracts.of(attempt.job.project_id).longest_protection_s)


def refund_useless_waits(cluster: Cluster, scheduler: engine.Engine, newly_ended: Collection[int]) -> None:
    """Refund holds and promises, in the engine's scores too. The caller stores its memory afterwards."""
    for wait in (*_waits_voided(scheduler.voided_promises()), *_waits_for_lost_attempts(newly_ended)):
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
