"""Charging the history of a Slurm cluster: all of a file or none of it, and each run once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from django.db import transaction

from budgets import audit, clock
from budgets.errors import Refusal
from launchers.formats.slurm.allocation import Allocation
from launchers.protocol import Payer, ScopeKind, Use
from scheduling import metering
from scheduling.models import Cluster, OutsideUse
from scheduling.outside import RUNS_AT_ONCE, OutsideBook

CLOCKS_DIFFER_S = 120
"""How far Slurm's start of a run may lie outside the attempt that it was."""
_payer = lru_cache(maxsize=4096)(Payer)


@dataclass
class Imported:
    jobs: int = 0
    new_runs: int = 0
    changed_runs: int = 0
    without_gpus: int = 0
    own_runs: int = 0
    """Tranche started them, and has charged them already."""
    future_runs: int = 0
    charged_gpu_seconds: int = 0
    unmapped_accounts: Counter[str] = field(default_factory=Counter)


@transaction.atomic
def import_history(
    cluster: Cluster, history: Iterable[Allocation], progress: Callable[[str], None] = lambda step: None
) -> Imported:
    cluster.lock()
    book, done, jobs = OutsideBook(cluster), Imported(), iter(history)
    own, now_s, names = _OwnRuns(cluster), clock.epoch_s(book.now), set()
    waiting = cluster.outside_uses.filter(started_at=None, has_ended=False)
    waiting_keys = set(waiting.values_list("key", flat=True))
    while batch := list(islice(jobs, RUNS_AT_ONCE)):
        uses, outdated = [], []
        for job in batch:
            names.add(job.cluster)
            if job.elapsed_s and not job.started_s:
                raise Refusal(f"The file does not say when job {job.job_id} ran. Give sacct the column Start.")
            if not job.gpus:
                done.without_gpus += 1
            elif job in own:
                done.own_runs += 1
            elif (job.started_s or 0) > now_s:
                done.future_runs += 1
            else:
                uses.append(_use(job, now_s))
                if job.started_s and not book.project_of(ScopeKind.ACCOUNT, job.account, ""):
                    done.unmapped_accounts[job.account] += 1
            if waiting_keys and job.started_s and job.waiting_key in waiting_keys:
                outdated.append(job.waiting_key)
        if len(names - {""}) > 1:
            listed = ", ".join(sorted(names - {""})[:5])
            raise Refusal(f"The file has jobs of several Slurm clusters: {listed}. List one at a time, with sacct -M.")
        # A job that an earlier file showed as waiting has started since, and its demand must not count twice.
        waiting.filter(key__in=outdated).delete()
        book.enter(uses, OutsideUse.Source.IMPORTED)
        done.jobs += len(batch)
        progress(f"Read {done.jobs:,} jobs")
    book.close()
    metering.meter(cluster, lambda since: progress(f"Counted hourly use back to {since:%Y-%m-%d}"))
    done.new_runs, done.changed_runs = book.new_runs, book.changed_runs
    done.charged_gpu_seconds = book.tally.gpu_seconds.total()
    if done.new_runs or done.changed_runs:
        after = {"runs": done.new_runs + done.changed_runs, "charged_gpu_seconds": done.charged_gpu_seconds}
        audit.record(None, "cluster.import", f"Slurm's history of {cluster}", after=after)
    return done


def _use(job: Allocation, now_s: int) -> Use:
    until_s = job.started_s + job.elapsed_s if job.started_s else job.ended_s or job.submitted_s or now_s
    return Use(
        key=job.key,
        payer=_payer(ScopeKind.ACCOUNT, job.account, job.user),
        gpus=job.gpus,
        started_at=clock.moment(job.started_s) if job.started_s else None,
        until=clock.moment(until_s),
        has_ended=job.has_ended,
        name=job.name,
        replicas=job.nodes,
        submitted_at=clock.moment(job.submitted_s) if job.submitted_s else None,
    )


class _OwnRuns:
    """Slurm uses an id again, and a job may also have run behind Tranche's back, so the times must agree too."""

    def __init__(self, cluster: Cluster) -> None:
        now_s = clock.epoch_s(clock.now())
        self._attempts: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._lives: dict[str, list[tuple[int, int]]] = defaultdict(list)
        attempts = cluster.attempts.exclude(native_id="").values_list("native_id", "placed_at", "ended_at")
        jobs = cluster.jobs.filter(key__contains="@").values_list("key", "submitted_at", "ended_at")
        for spans, rows in ((self._attempts, attempts), (self._lives, jobs)):
            for key, since, until in rows.iterator():
                spans[key.partition("@")[0]].append((clock.epoch_s(since), clock.epoch_s(until) if until else now_s))

    def __contains__(self, job: Allocation) -> bool:
        if not (spans := (self._attempts if job.started_s else self._lives).get(job.job_id)):
            return False
        at_s = job.started_s or job.submitted_s or job.ended_s or 0
        return any(since_s - CLOCKS_DIFFER_S <= at_s <= until_s + CLOCKS_DIFFER_S for since_s, until_s in spans)
