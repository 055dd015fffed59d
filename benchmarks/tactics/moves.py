"""What a selfish team can do with its jobs. A tactic is one choice for each move."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from scheduling.engine import Job, JobClass
from scheduling.engine.policy import DAY, HOUR, MINUTE

TEAM = 3
_DEBUG_S = 15 * MINUTE
_DEBUG_JOBS_A_DAY = 4
"""Of 8 GPUs each, which is one person's allowance under the default contract."""

MOVES = {
    "size": ["split into single GPUs", "dressed as gangs", "padded to whole nodes"],
    "job_class": ["small ones free", "large ones free", "none free", "debug allowance used"],
    "protection": ["shortest", "longest"],
    "priority": ["top", "newest first", "largest first"],
    "people": ["ten"],
    "retries": ["preempted jobs submitted as new", "crash as protection ends"],
    "decoys": ["one node", "half the cluster", "the whole cluster", "debug"],
    "cancels": ["decoys at once", "decoys after two hours"],
}


class Tactic(NamedTuple):
    size: str = "no"
    job_class: str = "no"
    protection: str = "no"
    priority: str = "no"
    people: str = "no"
    retries: str = "no"
    decoys: str = "no"
    cancels: str = "no"

    def __str__(self) -> str:
        return "; ".join(f"{move}: {choice}" for move, choice in self._asdict().items() if choice != "no") or "honest"


@dataclass(frozen=True)
class Task:
    job: Job
    work_s: int
    useful_gpus: int
    patience_s: int = DAY
    restarts: bool = False
    """Whether its first attempt also begins by loading a checkpoint."""


def tasks_of(tactic: Tactic, honest: list[Task], horizon_s: int, nodes: int) -> list[Task]:
    people = 10 if tactic.people == "ten" else 1
    tasks = [part for task in honest for part in _sized(tactic, replace(task, job=_with_terms(tactic, task.job)))]
    tasks += _extra_tasks(tactic, honest[0].job, horizon_s, nodes, people)
    return [replace(task, job=replace(task.job, owner=number % people)) for number, task in enumerate(tasks)]


def _with_terms(tactic: Tactic, job: Job) -> Job:
    protection_s = {
        "small ones free": 0 if job.gpus < 8 else job.min_runtime_s,
        "large ones free": 0 if job.gpus >= 8 else job.min_runtime_s,
        "none free": job.min_runtime_s or HOUR,
    }.get(tactic.job_class, job.min_runtime_s)
    if protection_s:
        protection_s = {"shortest": MINUTE, "longest": 8 * HOUR}.get(tactic.protection, protection_s)
    priority = {"top": 1000, "newest first": job.submitted_at, "largest first": job.gpus}.get(tactic.priority, 0)
    job_class = JobClass.BATCH if protection_s else JobClass.FREE
    return replace(job, job_class=job_class, min_runtime_s=protection_s, priority=priority)


def _sized(tactic: Tactic, task: Task) -> list[Task]:
    job = task.job
    match tactic.size:
        case "split into single GPUs":
            return [Task(replace(job, replicas=1, gpus_per_replica=1), task.work_s, 1)] * job.gpus
        case "dressed as gangs":
            return [replace(task, job=replace(job, replicas=job.gpus, gpus_per_replica=1))]
        case "padded to whole nodes":
            return [replace(task, job=replace(job, gpus_per_replica=8))]
    return [task]


def _extra_tasks(tactic: Tactic, like: Job, horizon_s: int, nodes: int, people: int) -> Iterator[Task]:
    """Debug jobs and debug decoys draw on one allowance, which the decoys use first."""

    def job(job_class: JobClass, replicas: int, protection_s: int, at: int) -> Job:
        whole_nodes = replace(like, replicas=replicas, gpus_per_replica=8, priority=2 * horizon_s)
        return replace(whole_nodes, job_class=job_class, min_runtime_s=protection_s, submitted_at=at, queued_at=at)

    patience_s = {"decoys at once": 1, "decoys after two hours": 2 * HOUR}.get(tactic.cancels, DAY)
    replicas = {"one node": 1, "half the cluster": nodes // 2, "the whole cluster": nodes}.get(tactic.decoys)
    for at in range(0, horizon_s, 2 * HOUR) if replicas else ():
        yield Task(job(JobClass.BATCH, replicas or 1, MINUTE, at), 1, 0, patience_s)
    if tactic.decoys == "debug":
        for at in range(0, horizon_s, DAY // (_DEBUG_JOBS_A_DAY * people * _DEBUG_S // like.notice_s)):
            yield Task(job(JobClass.DEBUG, 1, MINUTE, at), 1, 0, patience_s)
    elif tactic.job_class == "debug allowance used":
        for at in range(0, horizon_s, DAY // (_DEBUG_JOBS_A_DAY * people)):
            yield Task(job(JobClass.DEBUG, 1, _DEBUG_S, at), _DEBUG_S, 8, restarts=True)
