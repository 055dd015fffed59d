"""Checking the ledger and the nodes' capacity against the launcher's own record of what ran."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from django.db.models import Sum

from budgets.models import LedgerEntry
from launchers.emulated.record import EmulatedAttempt
from launchers.protocol import EventKind
from scheduling.accounting.ledger_check import check_ledger
from scheduling.models import Attempt, Job


@dataclass(frozen=True)
class ReplayAudit:
    jobs: int
    completed_jobs: int
    attempts: int
    preemptions: int
    ledger_gpu_seconds: int
    launcher_gpu_seconds: int
    """Of charged jobs while they ran, like the ledger's."""
    free_gpu_seconds: int
    peak_gpus: int
    faults: list[str]


def audit_replay(
    stays: Sequence[EmulatedAttempt], node_gpus: Mapping[str, int], tolerances_s: Mapping[int, int] | None = None
) -> ReplayAudit:
    """Audit an installation in which nothing runs. Each charge must be exact, unless its attempt has a tolerance."""
    leeway = {
        each.attempt: sum(each.gpus_by_node.values()) * (tolerances_s or {}).get(each.attempt, 0) for each in stays
    }
    protections_s = dict(Job.objects.values_list("pk", "min_runtime_s"))
    charges = LedgerEntry.objects.filter(kind=LedgerEntry.Kind.CHARGE, reservation_id=None).values_list("attempt_id")
    charged = Counter({attempt: -total for attempt, total in charges.annotate(Sum("gpu_seconds"))})
    ran = Counter({stay.attempt: stay.gpu_seconds for stay in stays if protections_s[stay.job]})
    faults = [
        f"Attempt {attempt} was charged {charged[attempt]} GPU-seconds, but ran for {ran[attempt]}."
        for attempt in sorted(charged.keys() | ran.keys())
        if abs(charged[attempt] - ran[attempt]) > leeway.get(attempt, 0)
    ]
    debug_jobs = set(Job.objects.filter(job_class=Job.Class.DEBUG).values_list("pk", flat=True))
    for stay in stays:
        if stay.end == EventKind.REFUSED:
            faults.append(f"The launcher refused attempt {stay.attempt}: {stay.message}")
        # A debug job is warned of its limit while it is still protected.
        if stay.job not in debug_jobs and stay.noticed_s and stay.noticed_s < stay.started_s + protections_s[stay.job]:
            faults.append(f"Attempt {stay.attempt} was given notice while it was protected.")
    changes = _changes(stays)
    for node, gpus in node_gpus.items():
        if (peak := max(_levels(changes[node]), default=0)) > gpus:
            faults.append(f"Node {node} held {peak} of its {gpus} GPUs.")
    return ReplayAudit(
        jobs=len(protections_s),
        completed_jobs=Job.objects.filter(state=Job.State.COMPLETED).count(),
        attempts=len(stays),
        preemptions=Attempt.objects.filter(outcome=Attempt.Outcome.PREEMPTED).count(),
        ledger_gpu_seconds=charged.total(),
        launcher_gpu_seconds=ran.total(),
        free_gpu_seconds=sum(stay.gpu_seconds for stay in stays) - ran.total(),
        peak_gpus=max(_levels([change for node in changes.values() for change in node]), default=0),
        faults=faults + check_ledger().discrepancies,
    )


def _changes(stays: Sequence[EmulatedAttempt]) -> dict[str, list[tuple[int, int]]]:
    changes = defaultdict(list)
    for stay in stays:
        for node, gpus in stay.gpus_by_node.items():
            changes[node].append((stay.started_s, gpus))
            if stay.ended_s is not None:
                changes[node].append((stay.ended_s, -gpus))
    return changes


def _levels(changes: Sequence[tuple[int, int]]) -> Iterator[int]:
    """The GPUs held after each change; within a second, those that leave go first."""
    return accumulate(gpus for _, gpus in sorted(changes))
