"""Saving up for a job that does not fit within its project's entitlement.

Such a job lifts its project's score by a step, from which it decays. If the step begins low enough, the score averages
1 from one such job to the next: the project has had its own hours, all at once, and nobody else's.
"""

import math

from scheduling.engine.policy import NODE_GPUS
from scheduling.engine.records import Seconds
from scheduling.engine.work import Ticket

_LARGEST_STEP = 50


def step_of(ticket: Ticket) -> float:
    """What a job's protection adds to its project's score."""
    return min(ticket.gpus * ticket.protection_s * ticket.project.score_per_gpu_second, _LARGEST_STEP)


def mean_score(ticket: Ticket) -> float:
    """Its project's score on average, from the job's start until it has decayed to what it is now.

    The job has been saved up for if that is at most 1. It is infinite where saving does not apply.
    """
    project = ticket.project
    if not _is_too_large(ticket) or project.score == math.inf or project.yields:
        return math.inf
    step = step_of(ticket)
    return step / math.log1p(step / project.score) if step and project.score > 0 else project.score


def _is_too_large(ticket: Ticket) -> bool:
    """Larger than the whole entitlement, or too large for an owed project to piece together from surplus."""
    project = ticket.project
    if ticket.gpus > project.entitled_gpus:
        return True
    return (ticket.shape.replicas > 1 or ticket.gpus >= NODE_GPUS) and project.is_owed


def score_needed(ticket: Ticket) -> float:
    """The score at which a job has been saved up for: about 1 less half of its step."""
    step = step_of(ticket)
    return step / math.expm1(step) if step else 1.0


def is_saving_up(ticket: Ticket, margin: float) -> bool:
    """Whether a job would lift its project's score by a clear step, and has not been saved up for yet."""
    return 1 < mean_score(ticket) < math.inf and step_of(ticket) > margin


def saved_up_in_s(ticket: Ticket, half_life_s: Seconds) -> float:
    """How long saving up will take, if the project goes on holding what it holds now."""
    project, needed = ticket.project, score_needed(ticket)
    floor = project.held_gpus / project.rate_gpus
    if project.score <= needed:
        return 0
    return half_life_s * math.log2((project.score - floor) / (needed - floor)) if floor < needed else math.inf


def is_neglected(ticket: Ticket) -> bool:
    """Whether a job fits within the entitlement of a project that is below half of its pace."""
    project = ticket.project
    return project.score < 0.5 and project.lacking_gpus >= ticket.gpus and not project.yields
