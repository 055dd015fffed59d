"""The engine's own view of a waiting job and of a running one."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from scheduling.engine.fleet import Host, Selector, Tally
from scheduling.engine.loads import Load
from scheduling.engine.policy import Policy
from scheduling.engine.records import Attempt, Job, JobClass, JobId, Seconds
from scheduling.engine.shares import Share

_LIMITED_CLASSES = (JobClass.DEBUG, JobClass.SESSION)
_WORTH_STARTING_S = 300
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
    need: Load
    """For one replica."""
    barred: frozenset[Host]
    most_per_node: int


class Ticket:
    """A job in the queue."""

    __slots__ = ("debug", "free", "gpus", "id", "job", "order", "project", "protection_s", "shape", "span_s")

    def __init__(self, job: Job, project: Share, shape: Shape, policy: Policy) -> None:
        self.job = job
        self.id = job.id
        self.project = project
        self.shape = shape
        self.gpus = shape.gpus
        self.free = job.job_class is JobClass.FREE
        self.debug = job.job_class is JobClass.DEBUG
        self.protection_s = 0 if self.free else job.min_runtime_s
        self.span_s = (_WORTH_STARTING_S if self.free else self.protection_s) + (
            0 if ends_at_limit(job) else job.notice_s
        )
        """From its start to the first moment at which it can be made to be gone."""
        handicap_s = min(policy.handicap * self.gpus * self.protection_s, policy.longest_handicap_s)
        self.order = (-job.priority, job.queued_at + handicap_s, job.id)


class Stage(Enum):
    PROTECTED = auto()
    UNPROTECTED = auto()
    LEAVING = auto()
    OVERDUE = auto()


class Run:
    """A job on nodes."""

    __slots__ = (
        "attempt",
        "free",
        "gpus",
        "id",
        "job",
        "leave_by",
        "limited",
        "need",
        "project",
        "protected_until",
        "replicas",
        "saved_at",
        "stage",
        "unreported",
    )

    def __init__(self, attempt: Attempt, project: Share, replicas: dict[Host, int], need: Load) -> None:
        job = attempt.job
        self.attempt = attempt
        self.job = job
        self.id = job.id
        self.project = project
        self.replicas = replicas
        self.need = need
        self.gpus = job.replicas * job.gpus_per_replica
        self.free = job.job_class is JobClass.FREE
        self.limited = ends_at_limit(job)
        self.protected_until = attempt.protected_until
        self.leave_by = attempt.leave_by
        self.saved_at = attempt.started_at
        """Work since then is lost if it is displaced."""
        if job.resumable and attempt.checkpointed_at is not None:
            self.saved_at = max(attempt.checkpointed_at, attempt.started_at)
        self.unreported = job.resumable and attempt.checkpointed_at is None
        """It can resume, and so must save its work, but it has not said when."""
        self.stage: Stage | None = None

    def gone_by(self, now: Seconds) -> Seconds:
        """The earliest time by which it can be made to have left."""
        if self.leave_by is not None:
            return max(self.leave_by, now + 1)
        if self.limited:
            return max(self.protected_until, now + 1)
        return max(self.protected_until, now) + self.job.notice_s

    @property
    def warn_at(self) -> Seconds:
        return self.protected_until - warning_s(self.job.notice_s, self.job.min_runtime_s)


class Pool:
    """Unprotected runs that are taken on the same terms: all free work, or one priority of one project."""

    __slots__ = ("gpus", "runs", "sizes", "tally")

    def __init__(self, hosts: int) -> None:
        self.runs: dict[JobId, Run] = {}
        self.gpus = 0
        self.sizes: dict[int, int] = {}
        """How many runs have each number of GPUs."""
        self.tally = Tally(hosts)

    def count(self, run: Run, sign: int) -> None:
        if sign > 0:
            self.runs[run.id] = run
        else:
            del self.runs[run.id]
        self.gpus += sign * run.gpus
        if count := self.sizes.pop(run.gpus, 0) + sign:
            self.sizes[run.gpus] = count
        for host, replicas in run.replicas.items():
            if not host.draining:
                self.tally.add(host, sign * replicas * run.job.gpus_per_replica)


def unprotected_in(share: Share) -> Iterator[Run]:
    for pool in share.pools.values():
        yield from pool.runs.values()
    for child in share.children:
        yield from unprotected_in(child)


@dataclass(slots=True, eq=False)
class Hold:
    """GPUs kept for a job while its victims leave."""

    ticket: Ticket
    replicas: dict[Host, int]
    ready_at: Seconds
