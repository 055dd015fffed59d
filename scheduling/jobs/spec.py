"""A request for a job: copying one from an old job, checking it, and building the `Job`."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from budgets import clock
from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Account, User
from scheduling.jobs import arrays, environments
from scheduling.jobs.fields import (
    DEFAULT_RETRIES,
    FIELDS,
    INTERACTIVE,
    MAX_PRIORITY,
    PRESETS,
    STORED,
    JobFields,
    ValueKind,
    names_with,
)
from scheduling.models import Cluster, Contract, Job

MAX_TEXT_LENGTH = 256_000
MAX_NODE_CHOICE_LENGTH = 4_000
"""Of labels and tolerations, which the scheduler keeps in memory for every waiting job."""
_UNITS = {ValueKind.CPUS: "Thousandths of a CPU", ValueKind.MEMORY: "MiB of memory"}


@dataclass(frozen=True)
class JobRequest(JobFields):
    """The values of the declared fields, as somebody has submitted them."""

    @property
    def text_length(self) -> int:
        """The characters in all fields of the longest job that it makes."""
        values = [value for name, value in vars(self).items() if name != "sweep"]
        return arrays.filled_length(json.dumps(values, ensure_ascii=False, default=list), self.sweep)

    @property
    def node_choice_length(self) -> int:
        return len(json.dumps([self.labels, list(self.tolerations)], ensure_ascii=False))

    @classmethod
    def like(cls, job: Job, access: Access) -> "JobRequest":
        """The request that submits an old job again."""
        access.require_member(job.project)
        copied = {name: getattr(job, name) for name in names_with(STORED) if name != "environment"}
        # Reordering a queue can take a priority past the limit.
        copied["priority"] = max(-MAX_PRIORITY, min(job.priority, MAX_PRIORITY))
        return cls(
            project=job.project.path,
            clusters=[cluster.name for cluster in job.clusters.all()],
            environment=environments.values_for(job, access.user),
            **copied,
        )

    @classmethod
    def replacing(cls, job: Job, access: Access) -> "JobRequest":
        return replace(cls.like(job, access), replaces=job.pk, held=job.state == Job.State.HELD)

    def with_changes(self, *, preset: str = "", **changes: Any) -> "JobRequest":
        """Changing the class resets the minimum runtime to the contract's default, unless that is given too."""
        if preset and changes.setdefault("job_class", PRESETS[preset]) != PRESETS[preset]:
            raise Refusal(f"The preset {preset} is no {changes['job_class']} job. Give one of the two.", field="preset")
        if (job_class := changes.get("job_class", self.job_class)) != self.job_class:
            # Interactive jobs neither resume nor retry, so these two are kept only between batch and free jobs.
            resets = job_class in INTERACTIVE or self.job_class in INTERACTIVE
            changes = {"min_runtime_s": None} | ({"resumable": True, "retries": None} if resets else {}) | changes
        elif "min_runtime_s" in changes and (changes["min_runtime_s"] == 0) != (self.job_class == Job.Class.FREE):
            changes = {"job_class": ""} | changes
        return replace(self, **changes)


def build_job(owner: User, project: Account, cluster: Cluster, contracts: list[Contract], request: JobRequest) -> Job:
    job_class = request.job_class or (Job.Class.FREE if request.min_runtime_s == 0 else Job.Class.BATCH)
    if job_class not in Job.Class.values:
        raise Refusal(f"A job's class is one of {', '.join(Job.Class.values)}.", field="job_class")
    min_runtime_s = request.min_runtime_s
    if min_runtime_s is None:
        longest_s = min(contract.longest_protection_of(job_class) for contract in contracts)
        min_runtime_s = min(longest_s, contracts[0].default_protection_s)
    if min_runtime_s < 0 or (min_runtime_s == 0) != (job_class == Job.Class.FREE):
        raise Refusal("A free job has no minimum runtime, and every other job needs one.", field="min_runtime_s")
    resumable = request.resumable and job_class not in INTERACTIVE
    retries = DEFAULT_RETRIES * resumable if request.retries is None else request.retries
    request = replace(request, job_class=job_class, min_runtime_s=min_runtime_s, resumable=resumable, retries=retries)
    _check_numbers(request)
    environments.refuse_hidden(request.environment)
    if wrong := [name[:60] for name in request.environment if not re.fullmatch(r"[^\s=]+", name)]:
        raise Refusal(f"“{wrong[0]}” cannot name a variable. A name is one word, without “=”.", field="environment")
    stored = {name: getattr(request, name) for name in names_with(STORED)}
    stored |= {name: list(value) for name, value in stored.items() if isinstance(value, tuple)}
    now = clock.now()
    job = Job(owner=owner, project=project, cluster=cluster, submitted_at=now, queued_at=now, **stored)
    arrays.check(job, request.copies, request.sweep)
    if request.text_length > MAX_TEXT_LENGTH:
        raise Refusal(f"All the texts of a job have at most {MAX_TEXT_LENGTH:,} characters together.")
    if request.node_choice_length > MAX_NODE_CHOICE_LENGTH:
        raise Refusal(f"Labels and tolerations have at most {MAX_NODE_CHOICE_LENGTH:,} characters together.")
    return job


def _check_numbers(request: JobRequest) -> None:
    for name, declared in FIELDS.items():
        if declared.limits and (value := getattr(request, name)) is not None:
            least, most = declared.limits
            if not least <= value <= most:
                words = _UNITS.get(declared.kind, declared.label)
                raise Refusal(f"{words} must lie between {least:,} and {most:,}.", field=name)
