"""The demo's past: the real engine schedules it in simulated time, and the real meter charges it."""

import multiprocessing
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime

from django.core.management.color import no_style
from django.db import connection

from budgets import clock
from budgets.models import Account, User
from budgets.units import HOUR_S
from launchers.emulated import record
from launchers.protocol import EventKind
from portal.demo import operations, personas, workload
from scheduling import bulk
from scheduling.accounting import metering
from scheduling.accounting.charges import ChargeBatch
from scheduling.engine import SpentPolicy
from scheduling.jobs import lifecycle
from scheduling.jobs.lifecycle import JobTransition
from scheduling.launcher_protocol import feed
from scheduling.models import Attempt, Cluster, Decision, Job
from scheduling.simulation.run import Schedule, SimulatedAttempt, simulate
from scheduling.simulation.scenario import Scenario, ScenarioJob

DEBUG_JOBS_PER_HOUR = 0.5
WITHDRAWN = "Withdrawn by its owner, who had waited long enough."


def owner_of(job: ScenarioJob) -> str:
    usernames = workload.members_of(job.project)
    if job.project == workload.RESEARCHERS_PROJECT:
        usernames += [personas.RESEARCHER.username] * len(usernames)
    return usernames[zlib.crc32(job.name.encode()) % len(usernames)]


def write(start: datetime, end: datetime) -> dict[str, list[record.EmulatedAttempt]]:
    """Fill the database up to `end`, and return by cluster what its emulated launcher would have recorded."""
    start_s, end_s = clock.epoch_s(start), clock.epoch_s(end)
    planned = [
        (shape, job)
        for shape in workload.CLUSTERS
        for job in workload.jobs_between(shape, start_s, end_s, DEBUG_JOBS_PER_HOUR)
    ]
    planned.sort(key=lambda each: each[1].submit_s)
    stays, replays = {}, {}
    with ProcessPoolExecutor(len(workload.CLUSTERS), multiprocessing.get_context("fork")) as pool:
        for shape in workload.CLUSTERS:
            jobs = {number: job for number, (where, job) in enumerate(planned, start=1) if where is shape}
            scenario = _scenario(shape, jobs, start_s, end_s)
            replays[shape.name] = jobs, scenario, pool.submit(simulate, scenario, when_spent=SpentPolicy.YIELD)
        for name, (jobs, scenario, schedule) in replays.items():
            past = Past(Cluster.objects.get(name=name), start_s, end_s, jobs, owner_of)
            operations.replay_node_faults(past.cluster, start, scenario.drains)
            stays[name] = past.write(schedule.result())
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), [Job]):
            cursor.execute(statement)
    return stays


def _scenario(shape: workload.DemoCluster, jobs: dict[int, ScenarioJob], start_s: int, end_s: int) -> Scenario:
    # The engine's reasons name a job by its place in the list, so other clusters' numbers are kept by jobs that
    # never arrive.
    never = replace(next(iter(jobs.values())), submit_s=end_s)
    listed = [jobs.get(number, never) for number in range(max(jobs) + 1)]
    gpu_hours = shape.gpus * workload.BUDGETED_SHARE * (end_s - start_s) / HOUR_S
    return Scenario(
        horizon_s=end_s - start_s,
        warmup_s=0,
        vacate_s=workload.NOTICE_S,
        restart_s=0,
        patience_s=workload.PATIENCE_S,
        nodes={
            name: workload.GPUS_PER_NODE - operations.BYPASSED_GPUS * (name == operations.BYPASSED)
            for name in shape.nodes
        },
        budgets={project.path: project.share * gpu_hours for project in workload.PROJECTS},
        drains=operations.faults(shape, end_s - start_s),
        jobs=[replace(job, name=str(number), submit_s=job.submit_s - start_s) for number, job in enumerate(listed)],
    )


class Past:
    """Turns one cluster's schedule into the rows that the live cycle would have left."""

    def __init__(
        self,
        cluster: Cluster,
        start_s: int,
        end_s: int,
        planned: dict[int, ScenarioJob],
        owner_of: Callable[[ScenarioJob], str],
    ) -> None:
        self.owner_of = owner_of
        self.cluster, self.start_s, self.horizon_s, self.planned = cluster, start_s, end_s - start_s, planned
        self.owners = dict(User.objects.values_list("username", "pk"))
        self.projects = dict(Account.objects.values_list("path", "pk"))

    def write(self, schedule: Schedule) -> list[record.EmulatedAttempt]:
        jobs = {number: self._job(number, job) for number, job in self.planned.items()}
        stays: dict[int, list[SimulatedAttempt]] = defaultdict(list)
        attempts = []
        for stay in schedule.attempts:
            stays[int(stay.job)].append(stay)
            attempts.append(self._attempt(jobs[int(stay.job)], stay, len(stays[int(stay.job)])))
        for name, at_s in schedule.withdrawn.items():
            lifecycle.move([jobs[int(name)]], JobTransition.WITHDRAW, self._at(at_s), WITHDRAWN)
        Job.objects.bulk_create(jobs.values(), batch_size=1000)
        bulk.insert(Job.clusters.through, ("job_id", "cluster_id"), [(number, self.cluster.pk) for number in jobs])
        Attempt.objects.bulk_create(attempts, batch_size=1000)

        batch, decisions, recorded = ChargeBatch(self.cluster), [], []
        for attempt, stay in zip(attempts, schedule.attempts, strict=True):
            if attempt.ended_at:
                attempt.charged_until = attempt.charged_from
                batch.charge_until(attempt, attempt.ended_at)
            decisions.append(feed.entry(Decision.Kind.START, attempt, attempt.placed_at, stay.start_reason))
            if attempt.noticed_at and stay.notice_reason:
                decisions.append(feed.entry(Decision.Kind.NOTICE, attempt, attempt.noticed_at, stay.notice_reason))
            if attempt.job.state in Job.LIVE:
                recorded.append(self._recorded(attempt, stay, stays[attempt.job_id][: attempt.number - 1]))
        batch.post()
        feed.append(self.cluster, sorted(decisions, key=lambda decision: decision.at))
        metering.meter(self.cluster)
        return recorded

    def _at(self, simulated_s: int) -> datetime:
        return clock.moment(self.start_s + simulated_s)

    def _job(self, number: int, job: ScenarioJob) -> Job:
        return Job(
            pk=number,
            name=job.name,
            owner_id=self.owners[self.owner_of(job)],
            project_id=self.projects[job.project],
            cluster=self.cluster,
            job_class=job.kind if job.min_runtime_s else Job.Class.FREE,
            replicas=job.replicas,
            gpus_per_replica=job.gpus_per_replica,
            min_runtime_s=job.min_runtime_s,
            priority=job.priority,
            resumable=job.kind == "batch",
            command=["sleep", str(job.work_s)],
            submitted_at=clock.moment(job.submit_s),
            queued_at=clock.moment(job.submit_s),
        )

    def _attempt(self, job: Job, stay: SimulatedAttempt, number: int) -> Attempt:
        """The attempt for a stay; the job is moved on to where that leaves it."""
        started_at = self._at(stay.start_s)
        attempt = Attempt(
            job=job,
            cluster=self.cluster,
            number=number,
            nodes=list(stay.nodes),
            protection_s=job.min_runtime_s,
            notice_s=workload.NOTICE_S,
            queued_at=job.queued_at or started_at,
            placed_at=started_at,
        )
        lifecycle.move([job], JobTransition.PLACE, started_at)
        lifecycle.start(attempt, started_at)
        if stay.notice_s is not None and stay.notice_reason:
            attempt.checkpointed_at = noticed_at = self._at(stay.notice_s)
            leave_by = self._at(stay.notice_s + workload.NOTICE_S)
            lifecycle.give_notice(attempt, noticed_at, leave_by, Attempt.Outcome.PREEMPTED, stay.notice_reason)
        if stay.end_s < self.horizon_s:
            attempt.exit_code = None if attempt.outcome else 0
            lifecycle.end(attempt, Attempt.Outcome(attempt.outcome or Attempt.Outcome.COMPLETED), self._at(stay.end_s))
            attempt.charged_until = attempt.charged_from and attempt.ended_at
        return attempt

    def _recorded(
        self, attempt: Attempt, stay: SimulatedAttempt, earlier: list[SimulatedAttempt]
    ) -> record.EmulatedAttempt:
        job = self.planned[attempt.job_id]
        work_s = job.work_s - sum((each.notice_s or each.start_s) - each.start_s for each in earlier)
        kept = record.EmulatedAttempt(
            attempt.pk, attempt.job_id, attempt.nodes, job.gpus_per_replica, self.start_s + stay.start_s, work_s
        )
        if stay.notice_s is not None:
            kept.noticed_s = kept.checkpointed_s = self.start_s + stay.notice_s
            kept.leaves_s = kept.noticed_s + workload.NOTICE_S
        if attempt.ended_at:
            kept.ended_s, kept.end, kept.interrupted = self.start_s + stay.end_s, EventKind.ENDED, True
        kept.acknowledged = len(kept.unacknowledged_events())
        return kept
