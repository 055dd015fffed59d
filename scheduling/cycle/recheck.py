"""The rules that must never break, checked apart from the engine before its decisions are committed."""

from collections import Counter
from collections.abc import Sequence

from budgets import clock
from scheduling import engine
from scheduling.engine import Notice, Start
from scheduling.models import Job


def rejections(snapshot: engine.Snapshot, proposed: Sequence[Start | Notice]) -> dict[int, str]:
    """By job, what is wrong with the decision about it."""
    attempts = {attempt.job.id: attempt for attempt in snapshot.attempts}
    queued = {job.id: job for job in snapshot.queued}
    free = Counter({node.name: node.gpus - node.foreign_gpus for node in snapshot.nodes if not node.draining})
    for attempt in attempts.values():
        free.subtract(_gpus_by_node(attempt.job, attempt.nodes))
    counts = Counter(each.job for each in proposed)
    rejected = {}
    for each in proposed:
        if counts[each.job] > 1:
            fault = "The scheduler took two decisions about it at once."
        elif isinstance(each, Notice):
            fault = _fault_of_notice(each, attempts.get(each.job), snapshot.now)
        elif not (fault := _fault_of_start(each, queued.get(each.job), free)):
            free.subtract(_gpus_by_node(queued[each.job], each.nodes))
        if fault:
            rejected[each.job] = fault
    return rejected


def lock_still_queued(jobs: Sequence[engine.Job]) -> set[int]:
    """Lock the jobs, and return those that were not cancelled, changed or started elsewhere during the cycle."""
    expected = {(job.id, job.job_class, job.queued_at) for job in jobs}
    still_queued = Job.objects.filter(pk__in=[job.id for job in jobs], state=Job.State.QUEUED).order_by("pk")
    found = still_queued.select_for_update(no_key=True).values_list("pk", "job_class", "queued_at")
    return {pk for pk, job_class, since in found if since and (pk, job_class, clock.epoch_s(since)) in expected}


def _fault_of_notice(notice: Notice, victim: engine.Attempt | None, now_s: int) -> str:
    if victim is None or victim.leave_by is not None:
        return "The scheduler gave it notice while it was not running, or was leaving already."
    if (notice.leave_by if notice.final else now_s) < victim.protected_until:
        return "The scheduler gave it notice while it was protected."
    return ""


def _fault_of_start(start: Start, job: engine.Job | None, free: Counter[str]) -> str:
    if job is None:
        return "The scheduler started it while it was not waiting."
    needed = _gpus_by_node(job, start.nodes)
    if len(start.nodes) != job.replicas or any(gpus > free[name] for name, gpus in needed.items()):
        return "The scheduler placed it on nodes where it does not fit."
    return ""


def _gpus_by_node(job: engine.Job, nodes: Sequence[str]) -> dict[str, int]:
    return {name: replicas * job.gpus_per_replica for name, replicas in Counter(nodes).items()}
