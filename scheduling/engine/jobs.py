"""The engine's own view of a waiting job and of a running one."""

from dataclasses import dataclass
from enum import Enum, auto

from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.fleet import NodeState, Selector
from scheduling.engine.policy import MINUTE, Policy
from scheduling.engine.records import Attempt, Job, JobClass, Seconds
from scheduling.engine.resources import Resources

Placement = dict[NodeState, int]
"""How many of a job's replicas each node takes."""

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


@dataclass(slots=True, eq=False)
class Shape:
    """What a job needs of the nodes. Jobs of one shape share one object, and fail to fit together."""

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


class PendingJob:
    __slots__ = ("debug", "family", "free", "gpus", "id", "job", "order", "project", "protection_s", "shape", "span_s")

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


class Stage(Enum):
    PROTECTED = auto()
    UNPROTECTED = auto()
    LEAVING = auto()
    OVERDUE = auto()


class RunningJob:
    def __init__(self, attempt: Attempt, project: AccountUsage, replicas: Placement, need: Resources) -> None:
        job = attempt.job
        self.attempt = attempt
        self.job = job
        self.id = job.id
        self.project = project
        self.replicas = replicas
        self.need = need
        self.gpus = job.replicas * job.gpus_per_replica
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
