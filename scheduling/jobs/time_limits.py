"""Jobs from Slurm or Kubernetes that have not agreed to preemption. Each is protected up to its own time limit."""

from datetime import timedelta

from budgets import clock
from budgets.units import format_duration
from launchers.protocol import Arrival
from scheduling.clusters.contracts import MAX_PROTECTION_S, Contracts
from scheduling.engine.long_protection import HOW_TO_START_SOONER
from scheduling.models import Attempt, Contract, Job


def apply_to_arrival(job: Job, arrival: Arrival, contract: Contract) -> None:
    """A job agrees to preemption by saying that it can resume, or by naming a minimum runtime or a class."""
    if job.job_class == Job.Class.BATCH and arrival.min_runtime_s is None and not arrival.resumable:
        job.no_preemption = Job.NoPreemption.SILENT if arrival.resumable is None else Job.NoPreemption.CANNOT_RESUME
        job.resumable, job.min_runtime_s = False, _own_limit_s(arrival) or contract.stated_limit_s
    elif arrival.min_runtime_s is None:
        job.min_runtime_s = min(job.min_runtime_s, arrival.time_limit_s or job.min_runtime_s)


def terms_of(job: Job, arrival: Arrival, contract: Contract) -> str:
    """What the owner of a new job should know. Empty if it simply runs to its own limit, or as they have asked."""
    if not job.no_preemption:
        return ""
    limit, said = format_duration(job.min_runtime_s), []
    if not _own_limit_s(arrival):
        said.append(f"It has no time limit of {format_duration(MAX_PROTECTION_S)} or less, so it gets {limit}.")
        said.append("After that it can be stopped for a job that waits.")
    if why := why_too_long(job, contract):
        said.append(why)
    elif is_long(job, contract):
        said.append(f"It is not preempted for {limit}, and only so many GPUs go to such jobs. {HOW_TO_START_SOONER}")
    return " ".join(said)


def is_long(job: Job, contract: Contract) -> bool:
    """Whether the contract's bounds on long protection apply. A grant of leadership's stands outside them."""
    return bool(job.no_preemption) and not job.protection_grant_id and job.min_runtime_s > contract.longest_protection_s


def why_too_long(job: Job, contract: Contract) -> str:
    if not (is_long(job, contract) and job.min_runtime_s > contract.longest_limit_s):
        return ""
    limit, longest = format_duration(job.min_runtime_s), format_duration(contract.longest_run_s)
    return (
        f"It would run for up to {limit} without preemption, and the contract allows {longest}. {HOW_TO_START_SOONER}"
    )


def follow_changed_limit(job: Job, arrival: Arrival, *, may_grow: bool) -> None:
    """Protection follows the limit that the cluster now has for a job. The caller holds the cluster's lock."""
    limit_s = _own_limit_s(arrival)
    if not (job.no_preemption and limit_s) or limit_s == job.min_runtime_s:
        return
    attempt = job.attempts.filter(ended_at=None).defer("log").first()
    if attempt and (attempt.leave_by or (limit_s > job.min_runtime_s and not may_grow)):
        return
    if job.protection_grant and limit_s > job.protection_grant.protection_s:
        job.protection_grant = None
    _protect(job, attempt, limit_s)
    job.notes.create(code="time-limit", text=f"Its time limit was changed to {format_duration(limit_s)}.")


def note_checkpoint(attempt: Attempt) -> None:
    """A job that had said nothing has now shown that it can resume. The caller holds the cluster's lock."""
    job = attempt.job
    if job.no_preemption == Job.NoPreemption.SILENT and not attempt.leave_by:
        job.no_preemption, job.resumable, job.protection_grant = "", True, None
        default_s = Contracts(attempt.cluster).of(job.project_id).default_protection_s
        _protect(job, attempt, min(job.min_runtime_s, default_s))
        text = "It has reported a checkpoint, so it counts as able to resume, and can be preempted."
        job.notes.create(code="resumable", text=text)


def _own_limit_s(arrival: Arrival) -> int | None:
    """One beyond any protection, such as a partition's year, is as good as none."""
    return arrival.time_limit_s if (arrival.time_limit_s or 0) <= MAX_PROTECTION_S else None


def _protect(job: Job, attempt: Attempt | None, protection_s: int) -> None:
    job.min_runtime_s = protection_s
    job.save(update_fields=["min_runtime_s", "no_preemption", "resumable", "protection_grant"])
    if attempt:
        attempt.protection_s = protection_s
        if attempt.started_at:
            attempt.protected_until = max(attempt.started_at + timedelta(seconds=protection_s), clock.now())
        attempt.save(update_fields=["protection_s", "protected_until"])
