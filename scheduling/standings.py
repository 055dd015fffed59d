"""Why jobs wait. For a small cluster this is worked out when somebody asks, and for a large one every few seconds."""

import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import cast

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from budgets import clock
from scheduling import snapshot
from scheduling.models import Cluster, EngineState, Job, Standing

LARGE = 400
"""Of waiting jobs, attempts and accounts together."""
LEAST_REST_S = 2
REST_PER_WORK = 4


def queue_of(cluster: Cluster, job_ids: Collection[int] | None = None) -> Sequence[Standing]:
    """The waiting jobs, or some of them, in the engine's order."""
    if not EngineState.objects.filter(cluster=cluster, size__gt=LARGE, explain_after__isnull=False).exists():
        return _worked_out(cluster, job_ids)
    stored = cluster.standings.filter(job__state=Job.State.QUEUED).order_by("place")
    if job_ids is None:
        return cast(Sequence[Standing], stored)
    found = list(stored.filter(job__in=job_ids))
    newcomers = cluster.queued_jobs().filter(pk__in=set(job_ids) - {each.job_id for each in found})
    text = "It has just joined the queue, and its place is being worked out."
    new = [Standing(job_id=pk, cluster=cluster, code="new", text=text) for pk in newcomers.values_list("pk", flat=True)]
    for standing in new:
        standing.place = cluster.standings.count() + 1
    return found + new


def standings_of(job: Job) -> list[Standing]:
    """Where a job stands on each of its clusters, the soonest first. Empty unless it is waiting."""
    if job.state != Job.State.QUEUED:
        return []
    return soonest_first([standing for cluster in job.clusters.all() for standing in queue_of(cluster, [job.pk])])


def soonest_first(standings: Sequence[Standing]) -> list[Standing]:
    return sorted(standings, key=lambda each: (each.starts_at is None, each.starts_at, each.place))


def refresh_due() -> None:
    """Store the standings of each large cluster. After each it rests for longer than it has worked."""
    is_due = Q(explain_after=None) | Q(explain_after__lte=timezone.now())
    for state in EngineState.objects.filter(is_due, size__gt=LARGE).defer("memory").select_related("cluster"):
        began = time.monotonic()
        standings = _worked_out(state.cluster, None)
        with transaction.atomic():
            rest = timedelta(seconds=max(LEAST_REST_S, REST_PER_WORK * (time.monotonic() - began)))
            state.cluster.standings.all().delete()
            Standing.objects.bulk_create(standings, batch_size=1000, ignore_conflicts=True)
            EngineState.objects.filter(pk=state.pk).update(explain_after=timezone.now() + rest)


def _worked_out(cluster: Cluster, job_ids: Collection[int] | None) -> list[Standing]:
    state = snapshot.load(cluster)
    jobs = None if job_ids is None else sorted({job.id for job in state.snapshot.queued}.intersection(job_ids))
    silence, standings = f"The launcher of {cluster} is silent, and nothing starts there until it is back.", []
    is_stale = cluster.is_stale
    for job_id, each in state.engine.explain(state.snapshot.now, jobs=jobs).items():
        standing = Standing(job_id=job_id, cluster=cluster, place=each.place, code="stale", text=silence)
        if not is_stale:
            standing.code, standing.text, standing.numbers = (
                each.blocker.code,
                each.blocker.text,
                dict(each.blocker.numbers),
            )
            standing.starts_at = None if each.starts_at is None else clock.moment(each.starts_at)
            standing.promised = each.promised
        standings.append(standing)
    return sorted(standings, key=lambda standing: standing.place)
