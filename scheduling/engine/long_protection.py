"""The bounds on jobs that are protected up to their own time limit, beyond the contract's longest protection.

A job's own size does not count towards a bound, or small jobs would keep large ones out for ever.
"""

from scheduling.engine.fairshare.accounts import AccountUsage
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
    # Until somebody has a budget, there is nobody's entitlement to keep GPUs for.
    if project.path[0].rate_gpus and (held_gpus := _long_gpus(state, project)) >= for_project:
        return project.name, held_gpus, for_project
    held_gpus, for_cluster = _long_gpus(state, project.path[0]), bounds.of_cluster * state.fleet.healthy_gpus
    return ("the cluster", held_gpus, for_cluster) if held_gpus >= for_cluster else None


def _long_gpus(state: State, account: AccountUsage) -> int:
    """With those that are held for such jobs while their victims leave."""
    starting = (hold.pending for hold in state.reservations.holds.values() if hold.pending.job.long)
    return account.long_gpus + sum(each.gpus for each in starting if account in each.project.path)
