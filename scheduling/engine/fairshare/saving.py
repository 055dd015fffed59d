"""Saving up for a large job.

Such a job lifts its project's score by a step, from which it decays. If the step begins low enough, the score averages
1 from one such job to the next: the project has had its own hours, all at once, and nobody else's.
"""

import math

from scheduling.engine.jobs import PendingJob
from scheduling.engine.records import Seconds

_LARGEST_STEP = 50


def is_large(pending: PendingJob) -> bool:
    """A gang, or larger than its project's entitlement. Others' surplus can seldom be pieced together for it."""
    return pending.job.replicas > 1 or pending.gpus > pending.project.entitled_gpus


def may_save_up(pending: PendingJob) -> bool:
    """A gang that would fit within the entitlement saves up only while its project holds less than that."""
    project = pending.project
    if pending.free or project.score == math.inf or project.yields:
        return False
    return pending.gpus > project.entitled_gpus or (pending.job.replicas > 1 and project.lacking_gpus > 0)


def is_saved_up(pending: PendingJob) -> bool:
    return pending.project.score < 1 and may_save_up(pending) and pending.project.score <= score_needed(pending)


def is_saving_up(pending: PendingJob, margin: float) -> bool:
    """Whether a job that has not been saved up for would lift its project's score by a clear step."""
    is_too_large = pending.gpus > pending.project.entitled_gpus and may_save_up(pending)
    return is_too_large and _step_of(pending) > margin and not is_saved_up(pending)


def _step_of(pending: PendingJob) -> float:
    return min(pending.gpus * pending.protection_s * pending.project.score_per_gpu_second, _LARGEST_STEP)


def score_needed(pending: PendingJob) -> float:
    """The score at which a job has been saved up for: about 1, less half of its step beyond the entitlement."""
    step = _step_of(pending)
    if not step:
        return 1.0
    # The hours are spent over the whole protection, and the project earns some of them meanwhile.
    earned = step * min(pending.project.rate_gpus / pending.gpus, 1)
    return step / math.expm1(step) * (math.expm1(earned) / earned if pending.gpus > pending.project.rate_gpus else 1)


def saved_up_in_s(pending: PendingJob, half_life_s: Seconds) -> float:
    """How long saving up will take, if the project goes on holding what it holds now."""
    project, needed = pending.project, score_needed(pending)
    floor = project.held_gpus / project.rate_gpus
    if project.score <= needed:
        return 0
    return half_life_s * math.log2((project.score - floor) / (needed - floor)) if floor < needed else math.inf
