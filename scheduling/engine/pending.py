"""The jobs that wait: in a queue, backing off after a failure, or set aside because they can never start."""

from collections.abc import Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count

from scheduling.engine import admission
from scheduling.engine.fairshare.accounts import UsageTree
from scheduling.engine.fleet import ANY, Fleet, Selector, suits
from scheduling.engine.jobs import PendingJob, Shape
from scheduling.engine.policy import Policy
from scheduling.engine.queue import Queue
from scheduling.engine.records import Job, JobId, Node, Reason, Seconds
from scheduling.engine.resources import Resources, resources_of


class PendingJobs:
    def __init__(self, nodes: Sequence[Node], fleet: Fleet, accounts: UsageTree, policy: Policy) -> None:
        self._nodes = nodes
        self._fleet = fleet
        self._accounts = accounts
        self._policy = policy
        self.jobs: dict[JobId, PendingJob] = {}
        """All but those set aside. Each is in a queue, is backing off, or has a hold or a promise."""
        self.debug_queue = Queue()
        self.charged_queue = Queue()
        self.free_queue = Queue()
        self.backing_off: dict[JobId, PendingJob] = {}
        self.set_aside: dict[JobId, tuple[Job, Reason]] = {}
        self._shapes: dict[object, Shape | Reason] = {}
        self._taints = frozenset(taint for node in nodes for taint in node.taints)
        self._suited: dict[Selector, list[Node]] = {}
        self._backoff_ends: list[tuple[Seconds, int, PendingJob]] = []
        self._sequence = count()

    def queue_of(self, pending: PendingJob) -> Queue:
        if pending.free:
            return self.free_queue
        return self.debug_queue if pending.debug else self.charged_queue

    def submit(self, job: Job, now: Seconds) -> None:
        try:
            backs_off = job.queued_at > now
            pending = self.admit(job)
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            pending = Reason("malformed", f"The scheduler cannot read this job ({error}).")
        if isinstance(pending, Reason):
            self.set_aside[job.id] = job, pending
            return
        self.jobs[job.id] = pending
        if backs_off:
            self.backing_off[job.id] = pending
            heappush(self._backoff_ends, (job.queued_at, next(self._sequence), pending))
        else:
            self.queue_of(pending).add(pending)

    def admit(self, job: Job) -> PendingJob | Reason:
        """The engine's view of a job, or why it can never start."""
        project = self._accounts.by_id.get(job.project)
        if project is None:
            return admission.unknown_project(job)
        if reason := admission.why_malformed(job):
            return reason
        if job.waits_for:
            return Reason("cluster-limit", job.waits_for)
        if isinstance(shape := self._shape_of(job), Reason):
            return shape
        if project.caps and (reason := admission.why_over_cap(job, (account.spec for account, _ in project.caps))):
            return reason
        return PendingJob(job, project, shape, self._policy)

    def _shape_of(self, job: Job) -> Shape | Reason:
        selector = (
            (frozenset(job.labels.items()), job.tolerations & self._taints) if job.labels or self._taints else ANY
        )
        size = job.replicas, job.gpus_per_replica, job.most_per_node, selector, job.long, job.avoided_nodes, job.roles
        need = resources_of(job.gpus_per_replica, job.cpu_millis, job.memory_mib)
        if (shape := self._shapes.get((size, need))) is None:
            shape = self._shapes[size, need] = self._why_no_nodes(job, selector) or self._new_shape(job, selector, need)
        return shape

    def _why_no_nodes(self, job: Job, selector: Selector) -> Reason | None:
        if selector not in self._suited:
            self._suited[selector] = [node for node in self._nodes if suits(node, selector)]
        return admission.why_no_nodes(job, self._suited[selector]) and admission.why_no_nodes(job, self._nodes)

    def _new_shape(self, job: Job, selector: Selector, need: Resources) -> Shape:
        if job.roles:
            roles = tuple(
                (number, shape)
                for number, role in admission.roles_of(job)
                if isinstance(shape := self._shape_of(role), Shape)
            )
            return replace(roles[0][1], gpus=job.gpus, family=None, roles=roles)
        family = self._shape_of(replace(job, cpu_millis=0, memory_mib=0)) if job.cpu_millis or job.memory_mib else None
        if isinstance(family, Shape):
            return replace(family, need=need, family=family)
        barred, avoided = self._fleet.barred(selector), job.avoided_nodes
        if avoided and not admission.why_no_nodes(job, [n.spec for n in self._fleet.healthy if n.name not in avoided]):
            barred |= {node for node in self._fleet.nodes if node.name in avoided}
        return Shape(job.replicas, job.gpus_per_replica, job.gpus, need, barred, job.most_per_node, bool(job.labels))

    def dequeue(self, pending: PendingJob) -> None:
        if not self.backing_off.pop(pending.id, None):
            self.queue_of(pending).remove(pending)

    def advance(self, now: Seconds) -> None:
        while self._backoff_ends and self._backoff_ends[0][0] <= now:
            pending = heappop(self._backoff_ends)[2]
            if self.backing_off.get(pending.id) is pending:
                self.queue_of(self.backing_off.pop(pending.id)).add(pending)

    def next_backoff_end(self) -> Seconds | None:
        ends = self._backoff_ends
        while ends and self.backing_off.get(ends[0][2].id) is not ends[0][2]:
            heappop(ends)
        return ends[0][0] if ends else None
