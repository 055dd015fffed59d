"""Charging the history of a Slurm cluster: each run once, and nothing of a file that has a fault."""

import marshal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from django.db import transaction

from budgets import audit, clock
from budgets.errors import Refusal
from launchers.formats.slurm.allocation import Allocation
from launchers.protocol import Payer, ScopeKind, Use
from scheduling import bulk, metering
from scheduling.models import Cluster, OutsideUse
from scheduling.outside import EARLIEST, RUNS_AT_ONCE, OutsideBook

CLOCKS_DIFFER_S = 120
"""How far Slurm's start of a run may lie outside the attempt that it was."""
GIVE_WAY_S = 0.05
"""Between two transactions. SQLite has no line for its lock: whoever waits for it tries now and then."""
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


def import_history(
    cluster: Cluster, history: Iterable[Allocation], progress: Callable[[str], None] = lambda step: None
) -> Imported:
    """The cluster's lock is held only for moments, so scheduling goes on. If it is cut short, it can be repeated."""
    with tempfile.TemporaryFile() as spool:
        # A fault anywhere in the file must be found before anything is charged, and a pipe can be read only once.
        sizes, count = [], 0
        for batch in _checked(history):
            sizes.append(spool.write(marshal.dumps([tuple(job) for job in batch])))
            progress(f"Read {(count := count + len(batch)):,} jobs")
        spool.seek(0)
        bulk.make_room()
        charging = _Charging(cluster)
        for size in sizes:
            charging.enter([Allocation._make(job) for job in marshal.loads(spool.read(size))])
            progress(f"Charged {charging.done.jobs:,} of {count:,} jobs")
    done = charging.done
    if done.new_runs or done.changed_runs:
        after = {"runs": done.new_runs + done.changed_runs, "charged_gpu_seconds": done.charged_gpu_seconds}
        audit.record(None, "cluster.import", f"Slurm's history of {cluster}", after=after)
    for since in metering.recount(cluster, charging.earliest):
        progress(f"Counted hourly use back to {since:%Y-%m-%d}")
        time.sleep(GIVE_WAY_S)
    return done


def _checked(history: Iterable[Allocation]) -> Iterator[list[Allocation]]:
    jobs, names = iter(history), set[str]()
    while batch := list(islice(jobs, RUNS_AT_ONCE)):
        if untimed := next((job for job in batch if job.elapsed_s and not job.started_s), None):
            raise Refusal(f"The file does not say when job {untimed.job_id} ran. Give sacct the column Start.")
        names |= {job.cluster for job in batch} - {""}
        if len(names) > 1:
            listed = ", ".join(sorted(names)[:5])
            raise Refusal(f"The file has jobs of several Slurm clusters: {listed}. List one at a time, with sacct -M.")
        yield batch


class _Charging:
    def __init__(self, cluster: Cluster) -> None:
        self.done, self.earliest = Imported(), clock.now()
        self._cluster, self._own, self._now_s = cluster, _OwnRuns(cluster), clock.epoch_s(self.earliest)
        self._waiting = cluster.outside_uses.filter(started_at=None, has_ended=False)
        self._waiting_keys = set(self._waiting.values_list("key", flat=True))

    def enter(self, jobs: Sequence[Allocation]) -> None:
        done, uses = self.done, list(self._uses(jobs))
        # A job that an earlier file showed as waiting has started since, and its demand must not count twice.
        outdated = self._waiting_keys and self._waiting_keys & {job.waiting_key for job in jobs if job.started_s}
        with transaction.atomic():
            self._cluster.lock()
            self._waiting.filter(key__in=outdated).delete()
            book = OutsideBook(self._cluster)
            book.enter(uses, OutsideUse.Source.IMPORTED)
            book.tally.post()
        for account, runs in Counter(use.payer.scope for use in uses if use.started_at).items():
            if not book.project_of(ScopeKind.ACCOUNT, account, ""):
                done.unmapped_accounts[account] += runs
        starts = (use.started_at for use in uses if use.started_at and use.started_at >= EARLIEST)
        self.earliest = min([self.earliest, *starts])
        done.jobs += len(jobs)
        done.new_runs += book.new_runs
        done.changed_runs += book.changed_runs
        done.charged_gpu_seconds += book.tally.gpu_seconds.total()

    def _uses(self, jobs: Sequence[Allocation]) -> Iterator[Use]:
        for job in jobs:
            if not job.gpus:
                self.done.without_gpus += 1
            elif job in self._own:
                self.done.own_runs += 1
            elif (job.started_s or 0) > self._now_s:
                self.done.future_runs += 1
            else:
                yield _use(job, self._now_s)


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
