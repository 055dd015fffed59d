"""Everything the engine knows about one cluster, and the few ways in which it changes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import count

from scheduling.engine import admission
from scheduling.engine.bookings import Booking
from scheduling.engine.fleet import Fleet, Host, names_of
from scheduling.engine.loads import load_of
from scheduling.engine.meters import DebugDemand
from scheduling.engine.policy import Policy
from scheduling.engine.queue import Queue, Turns
from scheduling.engine.records import (
    Account,
    AccountId,
    Attempt,
    Job,
    JobClass,
    JobId,
    Node,
    Reason,
    Seconds,
    Snapshot,
    Window,
)
from scheduling.engine.shares import Share, Tree
from scheduling.engine.work import Hold, Pool, Run, Shape, Stage, Ticket, selector_of


@dataclass(slots=True, eq=False)
class Promise:
    ticket: Ticket
    replicas: dict[Host, int]
    promised_at: Seconds
    """The start that was promised. The booking moves earlier if the nodes can be cleared sooner."""
    booking: Booking


class State:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        """An empty cluster. `memory.restore` fills it with the snapshot's jobs."""
        self.now = snapshot.now
        self.policy = policy
        self.nodes = list(snapshot.nodes)
        self.calendar: list[Window] = list(snapshot.windows)
        listed = {node.name for node in self.nodes}
        gone = {name for attempt in snapshot.attempts for name in attempt.nodes if name not in listed}
        self.fleet = Fleet([*self.nodes, *(Node(name, 0, draining=True) for name in gone)])
        self.tree = Tree(snapshot.accounts, self.now, policy.half_life_s, self.fleet.healthy_gpus)
        self.turns = Turns()
        self.tickets: dict[JobId, Ticket] = {}
        """Every waiting job but those set aside. Each is in a queue, backing off, held for or promised."""
        self.debug_queue = Queue(charged=True)
        self.charged_queue = Queue(charged=True)
        self.free_queue = Queue(charged=False)
        self.backing_off: dict[JobId, Ticket] = {}
        self.set_aside: dict[JobId, tuple[Job, Reason]] = {}
        self.holds: dict[JobId, Hold] = {}
        self.promises: dict[JobId, Promise] = {}
        self.voided: dict[JobId, Reason] = {}
        self.shaken = True
        """Whether something has happened that can void a promise or a hold."""
        self.planned: dict[tuple[AccountId, bool], Seconds] = {}
        """When no promise could be made to a project, for a job that it had saved up for or for another."""
        self.searched: dict[JobId, Seconds] = {}
        """When a search of the nodes found too few victims for a large job."""
        self.free_turns_at: Seconds = 0
        self.windows: list[Booking] = []
        self.runs: dict[JobId, Run] = {}
        self.limited: dict[JobId, Run] = {}
        """Debug jobs and sessions that have yet to be told of their end."""
        self.free_pool = Pool(len(self.fleet.hosts))
        self.longest_notice_s = 0
        self.debug_demand = DebugDemand()
        self.buffer_host: Host | None = None
        self.buffer_gpus = 0
        self._shapes: dict[object, Shape | Reason] = {}
        self._stage_ends: list[tuple[Seconds, int, Stage | None, Run]] = []
        self._backoff_ends: list[tuple[Seconds, int, Ticket]] = []
        self._sequence = count()

    def snapshot(self) -> Snapshot:
        queued = [ticket.job for ticket in self.tickets.values()] + [job for job, _ in self.set_aside.values()]
        attempts = [replace(run.attempt, leave_by=run.leave_by) for run in self.runs.values()]
        return Snapshot(self.now, self.nodes, self.tree.accounts(), queued, attempts, self.calendar)

    def advance(self, now: Seconds) -> None:
        if now <= self.now:
            return
        self.now = now
        self.tree.advance(now, self._charged_runs())
        while self._stage_ends and self._stage_ends[0][0] <= now:
            _, _, stage, run = heappop(self._stage_ends)
            if run.stage is stage:
                self._count_stage(run, -1)
                self._enter_stage(run)
        while self._backoff_ends and self._backoff_ends[0][0] <= now:
            ticket = heappop(self._backoff_ends)[2]
            if self.backing_off.get(ticket.id) is ticket:
                self.queue_of(self.backing_off.pop(ticket.id)).add(ticket)
        self.tree.refresh()

    def _charged_runs(self) -> Iterator[tuple[Share, int, Seconds]]:
        for run in self.runs.values():
            if not run.free:
                yield run.project, run.gpus, run.attempt.started_at

    def timers(self) -> Iterator[Seconds]:
        """The next end of a protection or of the patience with a leaving job, and of a back-off."""
        while self._stage_ends and self._stage_ends[0][3].stage is not self._stage_ends[0][2]:
            heappop(self._stage_ends)
        if self._stage_ends:
            yield self._stage_ends[0][0]
        if self.backing_off:
            yield self._backoff_ends[0][0]

    def queue_of(self, ticket: Ticket) -> Queue:
        if ticket.free:
            return self.free_queue
        return self.debug_queue if ticket.debug else self.charged_queue

    def submit(self, job: Job) -> None:
        try:
            backs_off = job.queued_at > self.now
            ticket = self.ticket_for(job)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            ticket = Reason("malformed", f"The scheduler cannot read this job ({error}).")
        if isinstance(ticket, Reason):
            self.set_aside[job.id] = job, ticket
            return
        self.tickets[job.id] = ticket
        if backs_off:
            self.backing_off[job.id] = ticket
            heappush(self._backoff_ends, (job.queued_at, next(self._sequence), ticket))
        else:
            self.queue_of(ticket).add(ticket)

    def take_queues_of(self, spent: "State", queued: Iterable[Job]) -> None:
        """Keep its tickets for the jobs that are still the same, unless what admitted them has changed."""
        if spent._terms_of_admission() != self._terms_of_admission() or spent.now > self.now:
            return
        same = {
            job.id
            for job in queued
            if (ticket := spent.tickets.get(job.id)) and (ticket.job is job or ticket.job == job)
        }
        same -= {*self.runs, *spent.holds, *spent.promises, *spent.backing_off}
        for job_id in spent.tickets.keys() - same:
            spent.withdraw(job_id)
        self.tickets, in_use = spent.tickets, {ticket.shape for ticket in spent.tickets.values()}
        self._shapes = {key: each for key, each in spent._shapes.items() if isinstance(each, Shape) and each in in_use}
        for shape in in_use:
            shape.barred = frozenset(self.fleet.hosts[host.index] for host in shape.barred)
        self.debug_queue, self.charged_queue, self.free_queue = (
            queue.moved_to(self.tree.shares) for queue in (spent.debug_queue, spent.charged_queue, spent.free_queue)
        )

    def _terms_of_admission(self) -> object:
        accounts = [(share.id, share.account.parent, share.account.cap_gpus) for share in self.tree.shares.values()]
        return self.policy, [host.node for host in self.fleet.hosts], accounts

    def ticket_for(self, job: Job) -> Ticket | Reason:
        project = self.tree.shares.get(job.project)
        if project is None:
            return admission.unknown_project(job)
        if reason := admission.why_malformed(job):
            return reason
        selector = selector_of(job) if job.labels or job.tolerations else None
        key = job.replicas, job.gpus_per_replica, job.cpu_millis, job.memory_mib, selector, job.one_per_node
        shape = self._shapes.get(key)
        if shape is None:
            need = load_of(job.gpus_per_replica, job.cpu_millis, job.memory_mib)
            shape = self._shapes[key] = admission.why_no_nodes(job, self.nodes) or Shape(
                job.replicas,
                job.gpus_per_replica,
                job.gpus,
                need,
                self.fleet.barred(selector_of(job)),
                job.most_per_node,
            )
        if isinstance(shape, Reason):
            return shape
        if project.caps and (reason := admission.why_over_cap(job, (share.account for share, _ in project.caps))):
            return reason
        return Ticket(job, project, shape, self.policy)

    def withdraw(self, job: JobId) -> None:
        self.set_aside.pop(job, None)
        if ticket := self.tickets.pop(job, None):
            self._take_out(ticket)

    def _take_out(self, ticket: Ticket) -> None:
        """Take a job out of wherever it waits."""
        self.searched.pop(ticket.id, None)
        if hold := self.holds.pop(ticket.id, None):
            self.count_hold(hold, -1)
            self._pledge(ticket, -1)
        elif promise := self.promises.pop(ticket.id, None):
            promise.booking.detach()
            self._pledge(ticket, -1)
        elif not self.backing_off.pop(ticket.id, None):
            self.queue_of(ticket).remove(ticket)

    def requeue(self, ticket: Ticket) -> None:
        """Take back a hold or a promise."""
        self._take_out(ticket)
        self.queue_of(ticket).add(ticket)

    def hold(self, ticket: Ticket, replicas: dict[Host, int], ready_at: Seconds) -> None:
        self._take_out(ticket)
        hold = self.holds[ticket.id] = Hold(ticket, replicas, ready_at)
        self.count_hold(hold, 1)
        self._pledge(ticket, 1)

    def count_hold(self, hold: Hold, sign: int) -> None:
        for host, replicas in hold.replicas.items():
            load = -sign * replicas * hold.ticket.shape.need
            self.fleet.adjust(host, load, load)

    def promise(self, ticket: Ticket, replicas: dict[Host, int], promised_at: Seconds, starts_at: Seconds) -> None:
        self._take_out(ticket)
        loads = {host: count * ticket.shape.need for host, count in replicas.items()}
        booking = Booking(starts_at, starts_at + ticket.span_s, loads, ticket=ticket)
        booking.attach()
        self.promises[ticket.id] = Promise(ticket, replicas, promised_at, booking)
        self._pledge(ticket, 1)

    def void(self, promise: Promise, reason: Reason) -> None:
        self.voided[promise.ticket.id] = reason
        self.requeue(promise.ticket)

    def _pledge(self, ticket: Ticket, sign: int) -> None:
        gpus = sign * ticket.gpus
        self.turns.count(ticket.job, gpus)
        for share in ticket.project.path:
            if ticket.free:
                share.free_gpus += gpus
            else:
                share.pledged_gpus += gpus
                share.promised += gpus * ticket.protection_s
        self.tree.rescore(ticket.project.path)

    def keep_for_debugging(self, host: Host | None, gpus: int) -> None:
        if self.buffer_host and self.buffer_gpus:
            self.fleet.adjust(self.buffer_host, self.buffer_gpus, self.buffer_gpus)
        self.buffer_host, self.buffer_gpus = host, gpus
        if host and gpus:
            self.fleet.adjust(host, -gpus, -gpus)

    def start(self, ticket: Ticket, replicas: dict[Host, int]) -> Attempt:
        job = ticket.job
        self.withdraw(job.id)
        attempt = Attempt(job, names_of(replicas), self.now, self.now + ticket.protection_s)
        self._add(Run(attempt, ticket.project, replicas, ticket.shape.need))
        self.turns.started_at[job.project, job.owner] = self.now
        if job.job_class is JobClass.DEBUG:
            self.debug_demand.add(job.gpus_per_replica, self.now)
        self.tree.rescore(ticket.project.path)
        return attempt

    def adopt(self, attempts: Iterable[Attempt]) -> None:
        """Count attempts that were started before. One whose project is unknown still occupies its nodes."""
        named, shares = self.fleet.named, self.tree.shares
        for attempt in attempts:
            job = attempt.job
            replicas: dict[Host, int] = {}
            for name in attempt.nodes:
                host = named[name]
                replicas[host] = replicas.get(host, 0) + 1
            project = shares.get(job.project) or Share(Account(job.project, None, f"project {job.project}"))
            self._add(Run(attempt, project, replicas, load_of(job.gpus_per_replica, job.cpu_millis, job.memory_mib)))

    def _add(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.job.notice_s > self.longest_notice_s:
            self.longest_notice_s = run.job.notice_s
        for host in run.replicas:
            host.runs[run.id] = run
        self._count_run(run, 1)
        self._enter_stage(run)

    def remove(self, run: Run) -> None:
        del self.runs[run.id]
        for host in run.replicas:
            del host.runs[run.id]
        self._count_stage(run, -1)
        self._count_run(run, -1)
        run.stage = None

    def give_notice(self, run: Run, leave_by: Seconds) -> None:
        self._count_stage(run, -1)
        run.leave_by = leave_by
        self._enter_stage(run)

    def _count_run(self, run: Run, sign: int) -> None:
        for host, replicas in run.replicas.items():
            load = -sign * replicas * run.need
            self.fleet.adjust(host, load, load)
        gpus = sign * run.gpus
        if run.free:
            for share in run.project.path:
                share.free_gpus += gpus
        else:
            self.tree.hold(run.project, gpus, run.attempt.started_at)
        self.turns.count(run.job, gpus)

    def _enter_stage(self, run: Run) -> None:
        if run.leave_by is not None:
            until = run.leave_by + self.policy.overdue_s
            run.stage = Stage.LEAVING if until > self.now else Stage.OVERDUE
            self.shaken |= until <= self.now
        else:
            until = run.protected_until
            run.stage = Stage.PROTECTED if until > self.now else Stage.UNPROTECTED
        if until > self.now:
            heappush(self._stage_ends, (until, next(self._sequence), run.stage, run))
        self._count_stage(run, 1)

    def _count_stage(self, run: Run, sign: int) -> None:
        stage, gpus = run.stage, sign * run.gpus
        if run.limited and run.leave_by is None:
            if sign > 0:
                self.limited[run.id] = run
            else:
                del self.limited[run.id]
        if stage is Stage.UNPROTECTED:
            self._pool_of(run).count(run, sign)
        elif stage is Stage.LEAVING:
            for host, replicas in run.replicas.items():
                self.fleet.adjust(host, 0, sign * replicas * run.need)
        if run.free:
            return
        if stage is Stage.PROTECTED:
            for host in run.replicas:
                self.fleet.protected_runs[host.index] += sign
            for share in run.project.path:
                share.protected_gpus += gpus
                share.promised += gpus * run.protected_until
        elif stage is Stage.LEAVING:
            for share in run.project.path:
                share.leaving_gpus += gpus

    def _pool_of(self, run: Run) -> Pool:
        if run.free:
            return self.free_pool
        project, priority = run.project, run.job.priority
        if priority not in project.pools:
            project.pools = dict(sorted({**project.pools, priority: Pool(len(self.fleet.hosts))}.items()))
        return project.pools[priority]

    def window_hosts(self, ticket: Ticket, by: Seconds) -> dict[Host, Booking]:
        """The nodes of the windows that belong to a job and open by then."""
        return {
            host: booking
            for booking in self.windows
            if booking.starts_at <= by and booking.is_for(ticket)
            for host in booking.loads
        }
