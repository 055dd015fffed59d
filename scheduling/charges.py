"""What attempts cost. Each is charged for one span, cut at hour and period edges."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from budgets import clock, ledger
from budgets.models import LedgerEntry
from budgets.periods import Calendar
from budgets.prepared import prepared
from scheduling.models import Attempt, Cluster


class Bill:
    """Collects a cluster's charges and posts them together. The caller holds its lock, and saves the attempts."""

    def __init__(self, cluster: Cluster) -> None:
        self.books = ledger.Books(cluster)
        self.calendar = Calendar()
        self.entries: list[LedgerEntry] = []

    def charge_until(self, attempt: Attempt, until: datetime) -> None:
        """Move the end of the charged span. A late report may move it back, which gives the difference back."""
        if attempt.charged_from and attempt.charged_until:
            until = max(until, attempt.charged_from)
            self._add(attempt, LedgerEntry.Kind.CHARGE, attempt.charged_until, until)
            attempt.charged_until = until

    def refund(self, attempt: Attempt, start: datetime, end: datetime) -> None:
        self._add(attempt, LedgerEntry.Kind.REFUND, end, start)
        attempt.refunded_from = start

    def post(self) -> None:
        ledger.post(self.entries)
        self.entries = []

    def _add(self, attempt: Attempt, kind: LedgerEntry.Kind, start: datetime, end: datetime) -> None:
        """Take the GPU-seconds from start to end, or give them back if the end comes first."""
        first_s, last_s = sorted((clock.epoch_s(start), clock.epoch_s(end)))
        sign, reason = -1, ""
        if end < start:
            sign = 1
            cause = "an emergency stop" if attempt.outcome == Attempt.Outcome.EMERGENCY else "a node's fault"
            reason = f"Work lost to {cause}." if kind == LedgerEntry.Kind.REFUND else "Settled by a late report."
        self.entries += [
            LedgerEntry(
                budget=self.books.budget(attempt.job.project_id, slot.period),
                kind=kind,
                gpu_seconds=sign * attempt.job.gpus * slot.overlap_s(first_s, last_s),
                effective_at=clock.moment(max(slot.start_s, first_s)),
                attempt_id=attempt.pk,
                job_id=attempt.job_id,
                reason=reason,
            )
            for slot in self.calendar.slots(first_s, last_s)
        ]


def accruing(
    since: datetime, until: datetime, cluster: Cluster | None = None, projects: Collection[int] | None = None
) -> Counter[int]:
    """By project, the GPU-seconds that running attempts have used in a span and the ledger does not have yet."""
    totals: Counter[int] = Counter()
    wanted = None if projects is None else set(projects)
    for project_id, charged_until, gpus in _uncharged_on(cluster.pk, until) if cluster else _uncharged(until):
        if wanted is None or project_id in wanted:
            totals[project_id] += gpus * max(0, clock.seconds_between(max(charged_until, since), until))
    return totals


def _uncharged(until: datetime) -> QuerySet[Attempt, Any]:
    attempts = Attempt.objects.filter(is_scored=False, ended_at=None, charged_until__lt=until).order_by()
    gpus = Sum(F("job__replicas") * F("job__gpus_per_replica"))
    return attempts.values_list("job__project", "charged_until").annotate(gpus=gpus)


@prepared
def _uncharged_on(cluster_id: int, until: datetime) -> QuerySet[Attempt, Any]:
    return _uncharged(until).filter(cluster=cluster_id)


def discrepancies(cluster: Cluster) -> Iterator[str]:
    """Recompute what each attempt should have cost from its times, and name each one that the ledger differs on."""
    entries = LedgerEntry.objects.filter(budget__cluster=cluster, attempt_id__isnull=False)
    sums = entries.values_list("attempt_id").annotate(
        charged=Sum("gpu_seconds", filter=Q(kind=LedgerEntry.Kind.CHARGE), default=0),
        refunded=Sum("gpu_seconds", filter=Q(kind=LedgerEntry.Kind.REFUND), default=0),
    )
    posted = {attempt_id: (-charged, refunded) for attempt_id, charged, refunded in sums}
    for attempt in cluster.attempts.select_related("job").iterator():
        until = attempt.ended_at or attempt.charged_until
        seconds = clock.seconds_between(attempt.charged_from, until) if attempt.charged_from and until else 0
        due = (attempt.job.gpus * max(0, seconds), attempt.refunded_gpu_seconds)
        if (found := posted.pop(attempt.pk, (0, 0))) != due:
            yield (
                f"Attempt {attempt.number} of {attempt.job} should have been charged {due[0]} GPU-seconds and "
                f"refunded {due[1]}, but the ledger has {found[0]} and {found[1]}."
            )
    for attempt_id in posted:
        yield f"The ledger of {cluster} has entries for attempt {attempt_id}, which did not run there."
