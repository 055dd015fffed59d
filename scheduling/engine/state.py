"""Everything the engine knows about one cluster, and the moves of a job between its parts."""

from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine.fairshare.accounts import AccountUsage, UsageTree
from scheduling.engine.fairshare.order import People
from scheduling.engine.fleet import Fleet
from scheduling.engine.jobs import PendingJob, Placement, RunningJob
from scheduling.engine.pending import PendingJobs
from scheduling.engine.policy import Policy
from scheduling.engine.records import Account, Attempt, JobId, Node, Reason, Seconds, Snapshot
from scheduling.engine.reservations.meters import Meters
from scheduling.engine.reservations.store import Promise, Reservations
from scheduling.engine.running import RunningJobs


class State:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        """An empty cluster. `memory.restore` fills it with the snapshot's jobs."""
        self.now = snapshot.now
        self.policy = policy
        self.nodes = list(snapshot.nodes)
        self.calendar = list(snapshot.windows)
        listed = {node.name for node in self.nodes}
        gone = {name for attempt in snapshot.attempts for name in attempt.nodes if name not in listed}
        self.fleet = Fleet([*self.nodes, *(Node(name, 0, draining=True) for name in gone)])
        self.accounts = UsageTree(snapshot.accounts, self.now, policy.half_life_s, self.fleet.healthy_gpus)
        self.people = People()
        self.pending = PendingJobs(self.nodes, self.fleet, self.accounts, policy)
        self.running = RunningJobs(self.fleet, self.accounts, policy.overdue_s)
        self.reservations = Reservations(self.fleet, self.accounts, self.people)
        self.meters = Meters(self.accounts)
        self.reviewed_at: Seconds | None = None
        self.debugged_at: Seconds | None = None

    def snapshot(self) -> Snapshot:
        queued = [each.job for each in self.pending.jobs.values()] + [job for job, _ in self.pending.set_aside.values()]
        attempts = [replace(run.attempt, leave_by=run.leave_by) for run in self.running.jobs.values()]
        return Snapshot(self.now, self.nodes, self.accounts.specs(), queued, attempts, self.calendar)

    def advance(self, now: Seconds) -> None:
        if now <= self.now:
            return
        self.now = now
        runs = self.running.jobs.values()
        self.accounts.advance(now, ((run.project, run.gpus, run.started_at) for run in runs if not run.free))
        self.reservations.needs_recheck |= self.running.advance(now)
        self.pending.advance(now)
        self.accounts.refresh()

    def withdraw(self, job: JobId) -> None:
        self.pending.set_aside.pop(job, None)
        if (pending := self.pending.jobs.pop(job, None)) and not self.reservations.release(pending):
            self.pending.dequeue(pending)

    def hold(self, pending: PendingJob, placement: Placement, ready_at: Seconds) -> None:
        self.pending.dequeue(pending)
        self.reservations.hold(pending, placement, ready_at)

    def promise(self, pending: PendingJob, placement: Placement, promised_at: Seconds, starts_at: Seconds) -> None:
        self.pending.dequeue(pending)
        self.reservations.promise(pending, placement, promised_at, starts_at)

    def requeue(self, pending: PendingJob) -> None:
        """Take back a hold or a promise."""
        self.reservations.release(pending)
        self.pending.queue_of(pending).add(pending)

    def void(self, promise: Promise, reason: Reason) -> None:
        self.reservations.voided[promise.pending.id] = reason
        self.meters.stop(promise.pending.id)
        self.requeue(promise.pending)

    def start(self, pending: PendingJob, placement: Placement) -> Attempt:
        job = pending.job
        self.withdraw(job.id)
        attempt = Attempt(job, placement.names, self.now, self.now + pending.protection_s)
        self.running.add(RunningJob(attempt, pending.project, placement.uses), self.now, is_new=True)
        self.people.count(job, pending.gpus)
        self.people.started_at[job.project, job.owner] = self.now
        if pending.debug:
            self.debugged_at = self.now
        self.accounts.rescore(pending.project.path)
        return attempt

    def adopt(self, attempts: Iterable[Attempt]) -> None:
        """Count attempts that were started before. One whose project is unknown still occupies its nodes."""
        accounts = self.accounts.by_id
        for attempt in attempts:
            job = attempt.job
            project = accounts.get(job.project) or AccountUsage(Account(job.project, None, f"project {job.project}"))
            run = RunningJob(attempt, project, Placement.on(job, attempt.nodes, self.fleet).uses)
            self.running.add(run, self.now)
            self.people.count(job, run.gpus)

    def remove(self, run: RunningJob) -> None:
        self.running.remove(run)
        self.people.count(run.job, -run.gpus)
