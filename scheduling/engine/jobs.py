"""The engine's own view of a waiting job and of a running one."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from types import MappingProxyType

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.fleet import Fleet, NodeState, Selector
from scheduling.engine.policy import MINUTE, Policy
from scheduling.engine.records import Attempt, Job, JobClass, Seconds
from scheduling.engine.resources import Resources, resources_of

Replicas = dict[NodeState, int]
"""How many like replicas each node takes."""
Uses = dict[NodeState, Resources]

NEVER: Seconds = 2**62
_LIMITED_CLASSES = (JobClass.DEBUG, JobClass.SESSION)
_WORTH_STARTING_S = 30 * MINUTE
"""A free job is not started on GPUs that are booked from sooner than this."""


def ends_at_limit(job: Job) -> bool:
    return job.cut_off_at_limit and job.job_class in _LIMITED_CLASSES


def warning_s(notice_s: Seconds, limit_s: Seconds) -> Seconds:
    """How long before its limit a job is told of it. A short job spends at most a quarter of its time warned."""
    return min(notice_s, limit_s // 4)


def selector_of(job: Job) -> Selector:
    return frozenset(job.labels.items()), frozenset(job.tolerations)


@dataclass(slots=True)
class Placement:
    names: tuple[str, ...]
    """The node of each replica."""
    uses: Uses

    @classmethod
    def on(cls, job: Job, names: Sequence[str], fleet: Fleet) -> "Placement":
        uses, nodes = Uses(), map(fleet.named.__getitem__, names)
        for role in job.roles or (job,):
            need = resources_of(role.gpus_per_replica, role.cpu_millis, role.memory_mib)
            for node in islice(nodes, role.replicas):
                uses[node] = uses.get(node, 0) + need
        return cls(tuple(names), uses)


@dataclass(slots=True, eq=False)
class Shape:
    """What a job needs of the nodes. Jobs of one shape share one object, and fail to fit together.

    With roles, it has the size of the widest, so that whatever rules that one out rules out the job.
    """

    replicas: int
    gpus_per_replica: int
    gpus: int
    need: Resources
    """For one replica."""
    barred: frozenset[NodeState]
    most_per_node: int
    has_labels: bool = False
    family: "Shape | None" = None
    """The same shape without CPU and memory, if it asks for any."""
    roles: tuple[tuple[int, "Shape"], ...] = ()
    """In the order in which they are placed, each with its number."""


class PendingJob:
    beside: Mapping[NodeState, Resources] = MappingProxyType({})
    """While it stands for one of its roles: what those before that one have taken."""

    def __init__(self, job: Job, project: AccountUsage, shape: Shape, policy: Policy) -> None:
        self.job = job
        self.id = job.id
        self.project = project
        self.shape = shape
        self.family = shape.family or shape
        self.gpus = shape.gpus
        self.free = job.job_class is JobClass.FREE
        self.debug = job.job_class is JobClass.DEBUG
        self.protection_s = 0 if self.free else job.min_runtime_s
        stay_s = _WORTH_STARTING_S if self.free else self.protection_s
        self.span_s = stay_s if ends_at_limit(job) else stay_s + job.notice_s
        """From its start to the first moment at which it can be made to be gone."""
        if job.time_left_s is not None:
            self.protection_s, self.span_s = min(self.protection_s, job.time_left_s), min(self.span_s, job.time_left_s)
        lead_s = 0 if job.preemptions or job.long else policy.first_start_lead_s
        self.order = (-job.priority, job.queued_at - lead_s, job.id)

    def is_barred_from(self, node: NodeState) -> bool:
        """A role without GPUs stays beside the job's other roles, where it keeps no other node's GPUs from use."""
        is_stray = self.beside and not self.shape.gpus_per_replica and node.spec.gpus and node not in self.beside
        is_shared = node in self.beside and self.job.one_per_node and self.shape.gpus_per_replica
        return node.draining or node in self.shape.barred or bool(is_stray or is_shared)

    def role_by_role(self, fit: Callable[["PendingJob"], Replicas | None]) -> Placement | None:
        """Find nodes for each role in turn. `fit` is given a job that stands for that role alone."""
        uses, chosen, part = Uses(), {}, self
        for number, shape in self.shape.roles or ((0, self.shape),):
            if self.shape.roles:
                part = copy(self)
                part.shape, part.beside = shape, uses
            if not (replicas := fit(part)):
                return None
            chosen[number] = replicas
            for node, count in replicas.items():
                uses[node] = uses.get(node, 0) + count * shape.need
        nodes = [node for number in sorted(chosen) for node, count in chosen[number].items() for _ in range(count)]
        return Placement(tuple(node.name for node in nodes), {node: uses[node] for node in nodes})


class Stage(Enum):
    PROTECTED = auto()
    UNPROTECTED = auto()
    LEAVING = auto()
    OVERDUE = auto()


class RunningJob:
    def __init__(self, attempt: Attempt, project: AccountUsage, uses: Uses) -> None:
        job = attempt.job
        self.attempt = attempt
        self.job = job
        self.id = job.id
        self.project = project
        self.uses = uses
        self.gpus = job.gpus
        self.free = job.job_class is JobClass.FREE
        self.started_at = attempt.started_at
        self.protected_until = attempt.protected_until
        self.ends_at = NEVER if job.time_left_s is None else self.started_at + job.time_left_s
        if ends_at_limit(job):
            self.ends_at = self.protected_until
        self.limited = self.ends_at <= self.protected_until
        """Its protection lasts until its end, so it is waited for and never preempted."""
        self.leave_by = attempt.leave_by
        self.stage: Stage | None = None
        self.stage_number: int | None = None
        """Tells the timer of its present stage from those of earlier ones."""

    def gone_by(self, now: Seconds) -> Seconds:
        """The earliest time by which it can be made to have left."""
        if self.leave_by is not None:
            return max(self.leave_by, now + 1)
        noticed = max(self.protected_until, now) + self.job.notice_s
        return noticed if noticed < self.ends_at else max(self.ends_at, now + 1)

    @property
    def warn_at(self) -> Seconds:
        return self.ends_at - warning_s(self.job.notice_s, self.job.time_left_s or self.job.min_runtime_s)
