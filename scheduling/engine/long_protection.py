"""The bounds on jobs that are protected up to their own time limit, beyond the contract's longest protection.

A job's own size does not count towards a bound, or small jobs would keep large ones out for ever.
"""

from scheduling.engine.jobs import PendingJob
from scheduling.engine.reasons import counted, duration
from scheduling.engine.records import Reason
from scheduling.engine.state import State

HOW_TO_START_SOONER = (
    "It starts sooner with a shorter time limit, or if it says that it can resume: "
    "--requeue in Slurm, or the resumable annotation in Kubernetes."
)


def is_beyond_a_bound(state: State, pending: PendingJob) -> bool:
    return pending.job.long is not None and _full_bound(state, pending) is not None


def why_beyond_a_bound(state: State, pending: PendingJob) -> Reason | None:
    if not (bound := _full_bound(state, pending)):
        return None
    name, held_gpus, bound_gpus = bound
    is_full = f"such jobs hold {counted(held_gpus, 'GPU')}, where the bound for {name} is {round(bound_gpus, 1):,g}"
    why = is_full if bound_gpus else f"{name} has no hours for that"
    text = f"It could not be preempted for {duration(pending.protection_s)}, and {why}. {HOW_TO_START_SOONER}"
    return Reason("long-protection", text, {"held_gpus": held_gpus, "bound_gpus": round(bound_gpus), "account": name})


def _full_bound(state: State, pending: PendingJob) -> tuple[str, int, float] | None:
    """Whose it is, the GPUs that count towards it, and the bound. A project that must yield its GPUs has none."""
    project, bounds = pending.project, pending.job.long
    if bounds is None:
        return None
    for_project = 0 if project.yields else bounds.of_entitlement * project.entitled_gpus
    if project.long_gpus >= for_project:
        return project.name, project.long_gpus, for_project
    held_gpus, for_cluster = project.path[0].long_gpus, bounds.of_cluster * state.fleet.healthy_gpus
    return ("the cluster", held_gpus, for_cluster) if held_gpus >= for_cluster else None
