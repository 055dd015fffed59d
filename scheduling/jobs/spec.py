"""What somebody asks for, and the job that it makes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from budgets import clock
from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Account, User
from scheduling.jobs import arrays, environments
from scheduling.models import Cluster, Contract, Job

DEFAULT_RETRIES = 2
MAX_REPLICAS = 4096
MAX_PRIORITY = 1000
MAX_RETRIES = 10
MAX_TEXT_LENGTH = 256_000
MAX_NODE_CHOICE_LENGTH = 4_000
"""Of labels and tolerations, which the scheduler keeps in memory for every waiting job."""
PRESETS = {"debug": Job.Class.DEBUG, "session": Job.Class.SESSION, "training": Job.Class.BATCH, "free": Job.Class.FREE}
INTERACTIVE = (Job.Class.DEBUG, Job.Class.SESSION)


@dataclass(frozen=True)
class JobRequest:
    project: str = ""
    """It may be empty for a member of only one, and for interactive work, which then goes to their latest."""
    clusters: Sequence[str] = ()
    """In order of preference. It may be empty while the lab has only one, and for interactive work."""
    name: str = ""
    job_class: str = ""
    """If empty: free for a minimum runtime of 0, otherwise batch."""
    replicas: int = 1
    gpus_per_replica: int = 1
    one_per_node: bool = False
    min_runtime_s: int | None = None
    priority: int = 0
    resumable: bool = True
    retries: int | None = None
    cpu_millis: int = 0
    memory_mib: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    tolerations: Sequence[str] = ()
    image: str = ""
    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[str] = ()
    copies: int = 1
    sweep: arrays.Sweep = field(default_factory=dict)
    held: bool = False
    replaces: int | None = None
    """A waiting job of the same owner, which is cancelled as this one is queued."""

    @property
    def text_length(self) -> int:
        """Of the longest job that it makes. Every field counts, so that a new one cannot be forgotten."""
        values = [value for name, value in vars(self).items() if name != "sweep"]
        return arrays.filled_length(json.dumps(values, ensure_ascii=False, default=list), self.sweep)

    @property
    def node_choice_length(self) -> int:
        return len(json.dumps([self.labels, list(self.tolerations)], ensure_ascii=False))

    @classmethod
    def like(cls, job: Job, access: Access) -> "JobRequest":
        """What would submit an old job again."""
        access.require_member(job.project)
        same = "name job_class replicas gpus_per_replica min_runtime_s resumable retries cpu_millis memory_mib"
        return cls(
            project=job.project.path,
            clusters=[cluster.name for cluster in job.clusters.all()],
            priority=max(-MAX_PRIORITY, min(job.priority, MAX_PRIORITY)),
            environment=environments.values_for(job, access.user),
            **{
                name: getattr(job, name)
                for name in f"{same} one_per_node labels tolerations image command mounts".split()
            },
        )

    @classmethod
    def replacing(cls, job: Job, access: Access) -> "JobRequest":
        return replace(cls.like(job, access), replaces=job.pk, held=job.state == Job.State.HELD)

    def with_changes(self, *, preset: str = "", **changes: Any) -> "JobRequest":
        """A preset stands for a class with the contract's defaults, and an old class goes with its minimum runtime."""
        if preset and changes.setdefault("job_class", PRESETS[preset]) != PRESETS[preset]:
            raise Refusal(f"The preset {preset} is no {changes['job_class']} job. Give one of the two.", field="preset")
        if (job_class := changes.get("job_class", self.job_class)) != self.job_class:
            # Work by hand neither resumes nor is retried, so these two pass only between batch and free jobs.
            is_by_hand = job_class in INTERACTIVE or self.job_class in INTERACTIVE
            changes = {"min_runtime_s": None} | ({"resumable": True, "retries": None} if is_by_hand else {}) | changes
        elif "min_runtime_s" in changes and (changes["min_runtime_s"] == 0) != (self.job_class == Job.Class.FREE):
            changes = {"job_class": ""} | changes
        return replace(self, **changes)


def job_from(owner: User, project: Account, cluster: Cluster, contracts: list[Contract], request: JobRequest) -> Job:
    job_class = request.job_class or (Job.Class.FREE if request.min_runtime_s == 0 else Job.Class.BATCH)
    if job_class not in Job.Class.values:
        raise Refusal(f"A job's class is one of {', '.join(Job.Class.values)}.", field="job_class")
    min_runtime_s = request.min_runtime_s
    if min_runtime_s is None:
        longest_s = min(contract.longest_protection_of(job_class) for contract in contracts)
        min_runtime_s = min(longest_s, contracts[0].default_protection_s)
    if min_runtime_s < 0 or (min_runtime_s == 0) != (job_class == Job.Class.FREE):
        raise Refusal("A free job has no minimum runtime, and every other job needs one.", field="min_runtime_s")
    is_interactive = job_class in INTERACTIVE
    retries = request.retries if request.retries is not None else DEFAULT_RETRIES
    for name, words, value, least, most in [
        ("replicas", "Replicas", request.replicas, 1, MAX_REPLICAS),
        ("gpus_per_replica", "GPUs per replica", request.gpus_per_replica, 1, 2**15),
        ("priority", "Priority", request.priority, -MAX_PRIORITY, MAX_PRIORITY),
        ("retries", "Retries", retries, 0, MAX_RETRIES),
        ("cpu_millis", "Thousandths of a CPU", request.cpu_millis, 0, 10**9),
        ("memory_mib", "MiB of memory", request.memory_mib, 0, 10**9),
    ]:
        if not least <= value <= most:
            raise Refusal(f"{words} must lie between {least:,} and {most:,}.", field=name)
    environments.refuse_hidden(request.environment)
    resumable = request.resumable and not is_interactive
    now = clock.now()
    job = Job(
        name=request.name,
        owner=owner,
        project=project,
        cluster=cluster,
        job_class=job_class,
        replicas=request.replicas,
        gpus_per_replica=request.gpus_per_replica,
        one_per_node=request.one_per_node,
        min_runtime_s=min_runtime_s,
        priority=request.priority,
        resumable=resumable,
        retries=retries if resumable or request.retries else 0,
        cpu_millis=request.cpu_millis,
        memory_mib=request.memory_mib,
        labels=dict(request.labels),
        tolerations=list(request.tolerations),
        image=request.image,
        command=list(request.command),
        mounts=list(request.mounts),
        submitted_at=now,
        queued_at=now,
    )
    job.environment = request.environment
    arrays.check(job, request.copies, request.sweep)
    if request.text_length > MAX_TEXT_LENGTH:
        raise Refusal(f"All the texts of a job have at most {MAX_TEXT_LENGTH:,} characters together.")
    if request.node_choice_length > MAX_NODE_CHOICE_LENGTH:
        raise Refusal(f"Labels and tolerations have at most {MAX_NODE_CHOICE_LENGTH:,} characters together.")
    return job
