"""A cluster's waiting and running jobs as the engine's records.

Reading each of them whole would take most of a cycle. So a process keeps the records that it has made, under all the
values that can change, and reads only those values again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, cast
from uuid import UUID

from django.forms import model_to_dict

from budgets import clock
from budgets.tree import Tree
from scheduling import bulk, engine
from scheduling.contracts import Contracts
from scheduling.models import Attempt, Cluster, Contract, Job

ONLY_FOR_THE_LAUNCHER = ("log", "job__image", "job__command", "job__environment", "job__mounts")
_FOR_THE_ENGINE = (
    *("pk", "project_id", "owner_id", "job_class", "replicas", "gpus_per_replica", "one_per_node", "min_runtime_s"),
    *("protection_grant_id", "submitted_at", "queued_at", "priority", "resumable", "cpu_millis", "memory_mib"),
    *("labels", "tolerations"),
)
_CHANGEABLE = ("owner_id", "job_class", "min_runtime_s", "protection_grant_id", "priority")
_TIMES = ("charged_from", "started_at", "protected_until", "leave_by", "checkpointed_at")
_IDS_AT_ONCE = 5000

Version = tuple[Any, ...]
"""It begins with the row's id."""
Record = TypeVar("Record")


@dataclass
class _Kept:
    terms: object = None
    queued: dict[Version, engine.Job] = field(default_factory=dict)
    running: dict[Version, engine.Attempt] = field(default_factory=dict)


_kept: dict[UUID, _Kept] = {}


def forget(cluster: Cluster) -> None:
    _kept.pop(cluster.identity, None)


def queued(cluster: Cluster, tree: Tree, contracts: Contracts) -> list[engine.Job]:
    def read(ids: Sequence[int]) -> Iterator[tuple[int, engine.Job]]:
        rows = cast(Iterable[Job], Job.objects.filter(pk__in=ids).values_list(*_FOR_THE_ENGINE, named=True))
        return ((job.pk, job_record(job, contracts.of(job.project_id))) for job in rows)

    kept = _kept.setdefault(cluster.identity, _Kept())
    terms = model_to_dict(contracts.base), contracts.overrides, tree if contracts.overrides else None
    versions = cluster.queued_jobs().order_by("pk").values_list("pk", *_CHANGEABLE, bulk.epoch_s("queued_at"))
    records = _renewed(kept.queued if terms == kept.terms else {}, versions, read)
    _kept[cluster.identity] = _Kept(terms, records, kept.running)
    return list(records.values())


def running(cluster: Cluster, contract: Contract, now: datetime) -> list[engine.Attempt]:
    def read(ids: Sequence[int]) -> Iterator[tuple[int, engine.Attempt]]:
        attempts = Attempt.objects.filter(pk__in=ids).select_related("job").defer(*ONLY_FOR_THE_LAUNCHER)
        return ((attempt.pk, _attempt_record(attempt, contract, now)) for attempt in attempts)

    kept, live = _kept.setdefault(cluster.identity, _Kept()), cluster.attempts.filter(is_scored=False, ended_at=None)
    terms = ("protection_s", "notice_s", *(f"job__{name}" for name in _CHANGEABLE))
    rows = live.values_list("pk", *map(bulk.epoch_s, _TIMES), *terms)
    # Until its start is confirmed, an attempt's record depends on the time.
    started = 1 + _TIMES.index("started_at")
    kept.running = records = _renewed(kept.running, (row if row[started] else (*row, now) for row in rows), read)
    return list(records.values())


def _renewed(
    known: dict[Version, Record],
    versions: Iterable[Version],
    read: Callable[[Sequence[int]], Iterable[tuple[int, Record]]],
) -> dict[Version, Record]:
    versions = list(versions)
    ids = [each[0] for each in versions if each not in known]
    fresh = dict(pair for start in range(0, len(ids), _IDS_AT_ONCE) for pair in read(ids[start : start + _IDS_AT_ONCE]))
    return {each: known.get(each) or fresh[each[0]] for each in versions}


def job_record(job: Job, contract: Contract, attempt: Attempt | None = None) -> engine.Job:
    """A job under the terms that its attempt was given, or else under those that the contract gives now."""
    if attempt:
        protection_s, notice_s = attempt.protection_s, attempt.notice_s
    else:
        longest_s = job.min_runtime_s if job.protection_grant_id else contract.longest_protection_of(job.job_class)
        protection_s = min(job.min_runtime_s, longest_s)
        notice_s = contract.free_notice_s if job.job_class == Job.Class.FREE else contract.notice_s
    return engine.Job(
        id=job.pk or 0,
        project=job.project_id,
        owner=job.owner_id,
        job_class=engine.JobClass(job.job_class),
        replicas=job.replicas,
        gpus_per_replica=job.gpus_per_replica,
        min_runtime_s=protection_s,
        notice_s=notice_s,
        submitted_at=clock.epoch_s(job.submitted_at),
        queued_at=clock.epoch_s(attempt.queued_at if attempt else job.queued_at or job.submitted_at),
        priority=job.priority,
        resumable=job.resumable,
        cpu_millis=job.cpu_millis,
        memory_mib=job.memory_mib,
        labels=job.labels,
        tolerations=frozenset(job.tolerations),
        one_per_node=job.one_per_node,
    )


def _attempt_record(attempt: Attempt, contract: Contract, now: datetime) -> engine.Attempt:
    # Protection counts from the real start, so until that is confirmed all of it lies ahead.
    started_s = clock.epoch_s(attempt.charged_from or attempt.started_at or now)
    until = attempt.protected_until
    return engine.Attempt(
        job=job_record(attempt.job, contract, attempt),
        nodes=tuple(attempt.nodes),
        started_at=started_s,
        protected_until=clock.epoch_s(until) if until else started_s + attempt.protection_s,
        leave_by=clock.epoch_s(attempt.leave_by) if attempt.leave_by else None,
        checkpointed_at=clock.epoch_s(attempt.checkpointed_at) if attempt.checkpointed_at else None,
    )
