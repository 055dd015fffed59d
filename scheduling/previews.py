"""When a job would start on each of its clusters, and what would make it start sooner."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from math import inf

from budgets.errors import Refusal
from budgets.units import MINUTE_S, format_duration
from scheduling import standings
from scheduling.engine.prospects import Entry, Prospect
from scheduling.engine.reasons import counted
from scheduling.fits import Fit, Fits
from scheduling.job_records import job_record
from scheduling.models import Cluster, Job
from scheduling.submission import Quote

SHORTEST_OFFER_S = 10 * MINUTE_S
Changes = dict[str, int | str | list[str]]


@dataclass(frozen=True)
class Start:
    cluster: Cluster
    prospect: Prospect

    @property
    def wait_s(self) -> float:
        return inf if self.prospect.wait_s is None else self.prospect.wait_s

    @property
    def when(self) -> str:
        wait = format_duration(-(-(self.prospect.wait_s or 1) // MINUTE_S) * MINUTE_S)
        return {
            Entry.AT_ONCE: "at once",
            Entry.AFTER_NOTICE: f"within {wait}",
            Entry.PROMISED: f"within {wait}",
            Entry.ESTIMATED: f"in about {wait}",
        }.get(self.prospect.entry, "not for now")

    @property
    def why(self) -> str:
        if self.prospect.entry is Entry.ESTIMATED and self.prospect.jobs_ahead:
            return f"It would be behind {counted(self.prospect.jobs_ahead, 'job')}."
        return {
            Entry.AT_ONCE: "There is room for it now.",
            Entry.AFTER_NOTICE: "Unprotected work would be given notice for it.",
            Entry.PROMISED: "GPUs would be reserved for it as protections end.",
        }.get(self.prospect.entry, self.prospect.obstacle)


@dataclass(frozen=True)
class Alternative:
    words: str
    changes: Changes
    """To the request."""
    start: Start


@dataclass(frozen=True)
class Preview:
    quote: Quote
    starts: list[Start]
    """The soonest first."""
    sooner: list[Alternative] = field(default_factory=list)


def preview(quote: Quote) -> Preview:
    job, prospects = quote.job, cache(standings.prospects_of)

    def start(variant: Job, fit: Fit) -> Start:
        if halt := fit.cluster.halt:
            return Start(fit.cluster, Prospect(Entry.UNKNOWN, obstacle=halt.text))
        return Start(fit.cluster, prospects(fit.cluster).of(job_record(variant, fit.contract)))

    starts = sorted(((start(job, fit), fit) for fit in quote.fits), key=lambda pair: pair[0].wait_s)
    (best, fit), found = starts[0], Preview(quote, [each for each, _ in starts])
    if best.wait_s <= MINUTE_S:
        return found

    def is_sooner(other: Start) -> bool:
        return other.wait_s < inf and other.wait_s <= min(best.wait_s * 0.75, best.wait_s - MINUTE_S)

    for offers in (_shorter(job), _smaller(job), _as_debug(job, fit)):
        tried = (Alternative(words, changes, start(_changed(job, changes), fit)) for words, changes in offers)
        found.sooner.extend(filter(None, [next((each for each in tried if is_sooner(each.start)), None)]))
    named = [each.cluster.name for each in quote.fits]
    for cluster in Cluster.objects.exclude(name__in=named).select_related("contract"):
        try:
            elsewhere = start(job, Fits(quote.tree).of(job, cluster))
        except Refusal:
            continue
        if is_sooner(elsewhere):
            found.sooner.append(Alternative(f"On {cluster}", {"clusters": [*named, cluster.name]}, elsewhere))
    return found


def _changed(job: Job, changes: Changes) -> Job:
    variant = copy(job)
    vars(variant).update(changes)
    return variant


def _shorter(job: Job) -> Iterator[tuple[str, Changes]]:
    halves = [job.min_runtime_s // part // MINUTE_S * MINUTE_S for part in (2, 4)]
    for protection_s in sorted({*halves, SHORTEST_OFFER_S}, reverse=True):
        if SHORTEST_OFFER_S <= protection_s < job.min_runtime_s:
            yield f"With {format_duration(protection_s)} of protection", {"min_runtime_s": protection_s}


def _smaller(job: Job) -> Iterator[tuple[str, Changes]]:
    replicas, gpus = job.replicas, job.gpus_per_replica
    for _ in range(3):
        if replicas * gpus > 1:
            replicas, gpus = (replicas // 2, gpus) if replicas > 1 else (1, gpus // 2)
            yield f"With {counted(replicas * gpus, 'GPU')}", {"replicas": replicas, "gpus_per_replica": gpus}


def _as_debug(job: Job, fit: Fit) -> Iterator[tuple[str, Changes]]:
    """Only for what is short or interactive anyway, since a debug job ends at its limit."""
    limit_s = fit.contract.debug_limit_s
    is_short = job.job_class == Job.Class.BATCH and job.min_runtime_s <= limit_s
    if is_short or job.job_class == Job.Class.SESSION:
        changes: Changes = {"job_class": Job.Class.DEBUG.value, "min_runtime_s": min(job.min_runtime_s, limit_s)}
        try:
            fit.check(_changed(job, changes))
        except Refusal:
            return
        yield f"As a debug job, which ends after {format_duration(min(job.min_runtime_s, limit_s))}", changes
