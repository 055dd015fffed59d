"""A cluster's waiting and running jobs as the engine's records.

Reading them all would take most of a cycle. So a process keeps the records that it has made, and reads only what has
changed.
"""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast
from uuid import UUID

from django.db.models import Count, DateTimeField, Func, OuterRef, QuerySet, Subquery
from django.forms import model_to_dict

from budgets import clock
from budgets.tree import Tree
from scheduling import bulk, engine
from scheduling.clusters.contracts import Contracts
from scheduling.jobs.fields import EDITABLE, ENGINE, PRIVATE, names_with
from scheduling.models import Attempt, Cluster, Contract, Job

LARGE_COLUMNS = (
    "log",
    *(f"job__{'encrypted_environment' if name == 'environment' else name}" for name in names_with(PRIVATE)),
)
"""The columns of an attempt and its job that a cycle does not read."""
_ENGINE_FIELDS = names_with(ENGINE)
_COLUMNS = (
    "pk",
    "project_id",
    "owner_id",
    "protection_grant_id",
    "submitted_at",
    "queued_at",
    "state",
    *_ENGINE_FIELDS,
)
_CHANGEABLE = ("owner_id", "job_class", "protection_grant_id", *names_with(ENGINE | EDITABLE))
"""What a hand-over, an upgrade or an edit can change while a job runs."""
_TIMES = ("started_at", "charged_from", "protected_until", "leave_by", "checkpointed_at")
_IDS_AT_ONCE = 5000

SLOWEST_COMMIT_S = 5
"""A change to a job is looked for this long after it was made. One whose commit takes longer is seen late."""
REREAD_EVERY_S = 60


@dataclass(frozen=True)
class _CachedQueue:
    terms: object
    """What all records depend on, such as the contract. If it changes, they are all read again."""
    read_whole_s: float
    read_s: float
    changes: set[tuple[int, datetime]]
    """The recent changes that the records include, as job id and time."""
    records: dict[int, engine.Job]


_queues: dict[UUID, _CachedQueue] = {}
_running: dict[UUID, dict[tuple[Any, ...], engine.Attempt]] = {}


def forget(cluster: Cluster) -> None:
    _queues.pop(cluster.identity, None)


def queued(cluster: Cluster, tree: Tree, contracts: Contracts, left_out: frozenset[int]) -> list[engine.Job]:
    def read(jobs: QuerySet[Job]) -> dict[int, engine.Job]:
        rows = cast(Iterable[Job], jobs.values_list(*_COLUMNS, named=True))
        waiting = (job for job in rows if job.state == "queued" and job.pk not in left_out)
        preempted = _preemptions(jobs.values("pk"))
        return {job.pk: job_record(job, contracts.of(job.project_id), None, preempted[job.pk]) for job in waiting}

    terms = model_to_dict(contracts.base), contracts.overrides, tree if contracts.overrides else None, left_out
    kept, now_s = _queues.get(cluster.identity), time.monotonic()
    if kept is None or kept.terms != terms or now_s > kept.read_whole_s + REREAD_EVERY_S:
        changes, _ = _changes(cluster, SLOWEST_COMMIT_S)
        records, read_whole_s = read(Job.objects.queued_on(cluster)), now_s
    else:
        changes, since = _changes(cluster, now_s - kept.read_s + SLOWEST_COMMIT_S)
        records, read_whole_s = kept.records.copy(), kept.read_whole_s
        # A recent change that is gone has been rolled back.
        for ids in _chunks({job_id for job_id, at in changes ^ kept.changes if since is None or at > since}):
            for job_id in ids:
                records.pop(job_id, None)
            records |= read(_eligible(Job.objects.filter(pk__in=ids), cluster.pk))
    _queues[cluster.identity] = _CachedQueue(terms, read_whole_s, now_s, changes, records)
    return list(records.values())


def _preemptions(job_ids: Iterable[Any]) -> Counter[int]:
    ended = Attempt.objects.filter(job__in=job_ids, outcome=Attempt.Outcome.PREEMPTED, ended_at__isnull=False)
    return Counter(dict(ended.values_list("job").annotate(Count("pk")).order_by()))


def _changes(cluster: Cluster, within_s: float) -> tuple[set[tuple[int, datetime]], datetime | None]:
    """The recent changes, and the database's time from which they were looked for. That is None without any."""
    rows = _changed(cluster.pk, int(within_s * 1000))
    return {(job_id, at) for job_id, at, _ in rows}, rows[0][2] if rows else None


def _changed(cluster_id: int, within_ms: int) -> QuerySet[Job, Any]:
    since = _Ago(within_ms, output_field=DateTimeField())
    return _eligible(Job.objects.filter(changed_at__gt=since), cluster_id).values_list("pk", "changed_at", since)


def _eligible(few: QuerySet[Job], cluster_id: int) -> QuerySet[Job]:
    """Those that may run on the cluster. A subquery, because stale statistics can give a join a slow plan."""
    here = Job.clusters.through.objects.filter(job=OuterRef("pk"), cluster=cluster_id)
    return few.alias(here=Subquery(here.values("pk"))).filter(here__isnull=False)


class _Ago(Func):
    """So many milliseconds ago, by the database's clock."""

    template = "(STATEMENT_TIMESTAMP() - %(expressions)s * INTERVAL '1 millisecond')"

    def as_sqlite(self, compiler: Any, connection: Any, **options: Any) -> Any:
        return self.as_sql(compiler, connection, template="DATETIME('now', (%(expressions)s / -1000.0) || ' seconds')")


def running(cluster: Cluster, contract: Contract, now: datetime, left_out: frozenset[int]) -> list[engine.Attempt]:
    """The live attempts. Each record is cached under the values that can change, so a change rereads it."""
    # Until its start is confirmed, an attempt's record depends on the time.
    versions: list[tuple[Any, ...]] = [
        row if row[2] else (*row, now) for row in _versions(cluster.pk) if row[1] not in left_out
    ]
    kept, fresh = _running.get(cluster.identity, {}), dict[int, engine.Attempt]()
    for ids in _chunks(version[0] for version in versions if version not in kept):
        attempts = Attempt.objects.filter(pk__in=ids).select_related("job").defer(*LARGE_COLUMNS)
        preempted = _preemptions([attempt.job_id for attempt in attempts])
        fresh |= {each.pk: _attempt_record(each, contract, now, preempted[each.job_id]) for each in attempts}
    _running[cluster.identity] = records = {each: kept.get(each) or fresh[each[0]] for each in versions}
    return list(records.values())


def _versions(cluster_id: int) -> QuerySet[Attempt, Any]:
    live = Attempt.objects.filter(cluster=cluster_id, is_scored=False, ended_at=None)
    terms = ("protection_s", "notice_s", *(f"job__{name}" for name in _CHANGEABLE))
    return live.values_list("pk", "job", *map(bulk.epoch_s_of, _TIMES), *terms)


def _chunks(ids: Iterable[int]) -> list[list[int]]:
    ordered = sorted(ids)
    return [ordered[start : start + _IDS_AT_ONCE] for start in range(0, len(ordered), _IDS_AT_ONCE)]


def job_record(job: Job, contract: Contract, attempt: Attempt | None = None, preemptions: int = 0) -> engine.Job:
    """A job under the terms that its attempt was given, or else under those that the contract gives now."""
    if attempt:
        protection_s, notice_s = attempt.protection_s, attempt.notice_s
    else:
        longest_s = job.min_runtime_s if job.protection_grant_id else contract.longest_protection_of(job.job_class)
        protection_s = min(job.min_runtime_s, longest_s)
        notice_s = contract.free_notice_s if job.job_class == Job.Class.FREE else contract.notice_s
    declared = {name: getattr(job, name) for name in _ENGINE_FIELDS}
    declared.update(
        job_class=engine.JobClass(job.job_class), min_runtime_s=protection_s, tolerations=frozenset(job.tolerations)
    )
    return engine.Job(
        id=job.pk or 0,
        project=job.project_id,
        owner=job.owner_id,
        notice_s=notice_s,
        submitted_at=clock.epoch_s(job.submitted_at),
        queued_at=clock.epoch_s(attempt.queued_at if attempt else job.queued_at or job.submitted_at),
        preemptions=preemptions,
        **declared,
    )


def _attempt_record(attempt: Attempt, contract: Contract, now: datetime, preemptions: int) -> engine.Attempt:
    # Protection counts from the real start, so until that is confirmed all of it lies ahead.
    started_s = clock.epoch_s(attempt.charged_from or attempt.started_at or now)
    until = attempt.protected_until
    return engine.Attempt(
        job=job_record(attempt.job, contract, attempt, preemptions),
        nodes=tuple(attempt.nodes),
        started_at=started_s,
        protected_until=clock.epoch_s(until) if until else started_s + attempt.protection_s,
        leave_by=clock.epoch_s(attempt.leave_by) if attempt.leave_by else None,
        checkpointed_at=clock.epoch_s(attempt.checkpointed_at) if attempt.checkpointed_at else None,
    )
