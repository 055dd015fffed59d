"""Recording a cluster's waits, to calibrate its start ranges and to say how good they were."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from django.db import transaction
from django.db.models import F, Max

from budgets import clock
from budgets.models import Period
from budgets.periods import current_period
from scheduling import bulk
from scheduling.analytics import start_ranges
from scheduling.analytics.start_ranges import Calibration, LookAhead, PastWait, StartRange, Verdict, stage_of
from scheduling.cycle import snapshot
from scheduling.cycle.job_records import live_attempts
from scheduling.engine import JobId, Seconds
from scheduling.models import (
    Attempt,
    Cluster,
    Job,
    ObservedWait,
    StartCalibration,
    StartRangeTally,
    gpus_of,
)

REST_PER_WORK = 10
_BATCH = 1000
_CLOSE = "close"
_COLUMNS = (
    *("cluster_id", "job_id", "queued_s", "observed_s", "line", "kind", "look_ahead_s"),
    *("shortest_s", "middle_s", "longest_s", "has_started"),
)
Wait = tuple[JobId, Seconds]
"""A job, and when it joined the queue."""


@dataclass(frozen=True, slots=True)
class RangeAccuracy:
    """Counts of waits, by the verdict on their first range."""

    early: int
    within: int
    late: int
    withdrawn: int
    close: int

    @property
    def judged(self) -> int:
        return self.early + self.within + self.late

    @property
    def within_share(self) -> float | None:
        return self.within / self.judged if self.judged else None

    @property
    def close_share(self) -> float | None:
        return self.close / self.judged if self.judged else None


def accuracy(period: Period, cluster: Cluster | None = None) -> RangeAccuracy:
    tallies = StartRangeTally.objects.filter(period=period, **({"cluster": cluster} if cluster else {}))
    counts = sum(map(Counter[str], tallies.values_list("counts", flat=True)), Counter[str]())
    return RangeAccuracy(**{name: counts[name] for name in (*map(str, Verdict), _CLOSE)})


def calibration_of(cluster: Cluster) -> Calibration:
    stored = StartCalibration.objects.filter(cluster=cluster).values_list("multiples", "free_starts").first()
    return Calibration(*stored) if stored else Calibration()


def observe(cluster: Cluster) -> None:
    """Record the waits that have begun, reached a new stage or ended, and calibrate again if that is due."""
    stored, began = StartCalibration.objects.get_or_create(cluster=cluster)[0], time.monotonic()
    if clock.epoch_s(clock.now()) < stored.observe_after_s or cluster.failing_since:
        return
    state, calibration = snapshot.load(cluster), Calibration(stored.multiples, stored.free_starts)
    now = state.now_s
    _note_free_starts(cluster, calibration, stored.observed_s, now)
    unended = cluster.observed_waits.filter(ended_s=None).values_list("job", "queued_s").annotate(Max("observed_s"))
    last_seen = {(job, queued_s): observed_s for job, queued_s, observed_s in unended}
    rows = [] if cluster.halt else _new_rows(cluster, state, calibration, last_seen)
    over = last_seen.keys() - {(job.id, job.queued_at) for job in state.jobs.queued.values()}
    rest_s = int(clock.real(REST_PER_WORK * (time.monotonic() - began)).total_seconds())
    with transaction.atomic():
        unchanged = StartCalibration.objects.filter(cluster=cluster, observe_after_s=stored.observe_after_s)
        if not unchanged.update(free_starts=calibration.free_starts, observed_s=now, observe_after_s=now + rest_s + 1):
            return  # Another worker has been quicker.
        _end_waits(cluster, over, now)
        bulk.insert(ObservedWait, _COLUMNS, rows)
    if now >= stored.fit_after_s:
        _fit(cluster, now)


def _note_free_starts(cluster: Cluster, calibration: Calibration, since: Seconds, now: Seconds) -> None:
    placed = live_attempts(cluster).filter(placed_at__gt=clock.moment(since), placed_at__lte=clock.moment(now))
    free, size = placed.filter(job__job_class=Job.Class.FREE), gpus_of("job__")
    for project, gpus, at in free.order_by("placed_at").values_list("job__project", size, "placed_at"):
        calibration.note_free_start(project, gpus, clock.epoch_s(at))


def _new_rows(
    cluster: Cluster, state: snapshot.ClusterState, calibration: Calibration, last_seen: dict[Wait, Seconds]
) -> list[tuple[object, ...]]:
    now, rows = state.now_s, list[tuple[object, ...]]()
    due = [
        job.id
        for job in state.jobs.queued.values()
        if (seen := last_seen.get((job.id, job.queued_at))) is None
        or stage_of(seen - job.queued_at) < stage_of(now - job.queued_at)
    ]
    for job_id, backlog in state.engine.backlogs(now, due).items() if due else ():
        wait, (line, kind, length_s) = (job_id, backlog.job.queued_at), calibration.look_ahead(backlog, now)
        first = None if wait in last_seen else calibration.range_of(backlog, now)
        line = line if backlog.not_before == now else ""
        rows.append((cluster.pk, *wait, now, line, kind, length_s, *(first or (None, None, None)), False))
    return rows


def _end_waits(cluster: Cluster, over: Collection[Wait], now: Seconds) -> None:
    """A job that has been cancelled, held or started on another cluster counts as withdrawn from this one."""
    counts, job_ids = Counter[str](), sorted({job for job, _ in over})
    for batch in (job_ids[index : index + _BATCH] for index in range(0, len(job_ids), _BATCH)):
        attempts = Attempt.objects.filter(job__in=batch, cluster=cluster).values_list("job", "queued_at", "placed_at")
        starts = {(job, clock.epoch_s(queued_at)): placed_at for job, queued_at, placed_at in attempts}
        ends, changes = dict(Job.objects.filter(pk__in=batch).values_list("pk", "ended_at")), {}
        for row in cluster.observed_waits.filter(job__in=batch, ended_s=None):
            if (wait := (row.job_id, row.queued_s)) in over:
                has_started, ended_at = wait in starts, starts.get(wait) or ends.get(row.job_id)
                waited_s = max(0, (clock.epoch_s(ended_at) if ended_at else now) - row.observed_s)
                changes[row.pk] = {"ended_s": row.observed_s + waited_s, "has_started": has_started}
                if row.shortest_s is not None and row.middle_s is not None:
                    given = StartRange(row.shortest_s, row.middle_s, row.longest_s)
                    counts[start_ranges.verdict_on(given, waited_s, has_started=has_started)] += 1
                    counts[_CLOSE] += has_started and start_ranges.is_close(given.middle_s, waited_s)
        bulk.update(ObservedWait, changes)
    if counts:
        tally, _ = StartRangeTally.objects.get_or_create(cluster=cluster, period=current_period())
        tally.counts = Counter(tally.counts) + counts
        tally.save(update_fields=["counts"])


def _fit(cluster: Cluster, now: Seconds) -> None:
    recent = cluster.observed_waits.filter(observed_s__gte=now - start_ranges.HISTORY_S).exclude(line="")
    waits, calibration = recent.count(), Calibration()
    sample = recent.alias(remainder=F("job") % start_ranges.sampled_one_in(waits)).filter(remainder=0)
    calibration.fit(
        PastWait(LookAhead(line, kind, length_s), since, (ended_s or now) - since, has_started)
        for line, kind, length_s, since, ended_s, has_started in sample.values_list(
            "line", "kind", "look_ahead_s", "observed_s", "ended_s", "has_started"
        )
    )
    StartCalibration.objects.filter(cluster=cluster).update(
        multiples=calibration.multiples, fit_after_s=now + start_ranges.refit_after_s(waits)
    )
