"""What a preemption costs its victim, in GPU-seconds."""

from collections.abc import Iterable

from scheduling.engine.jobs import RunningJob
from scheduling.engine.policy import MINUTE
from scheduling.engine.records import Seconds

UNSAVED_S = 30 * MINUTE
"""The work that a job is taken to lose, unless it says better."""
_RESTART_S = 3 * MINUTE
_BOTHER_GPU_SECONDS = 30 * MINUTE
_FREE_BOTHER_GPU_SECONDS = 10 * MINUTE
"""What a notice costs the job's owner, however small the job is."""
_MORE_EACH_TIME = 0.2
"""Each earlier preemption adds this fraction, so that no job is the victim again and again."""
_SHORT_STAY_S = 5 * MINUTE


def standard_loss(run: RunningJob) -> float:
    """It ignores checkpoints and resumability, so that neither decides whether a project gives up GPUs."""
    return _loss(run, UNSAVED_S)


def loss_of(run: RunningJob, now: Seconds) -> float:
    """For choosing among jobs that may all be preempted. One that has only just started counts as the dearest."""
    saved_at, ran_s = run.attempt.checkpointed_at, now - run.started_at
    if not run.job.resumable:
        unsaved_s = ran_s
    elif saved_at is None:
        unsaved_s = ran_s if ran_s < UNSAVED_S else UNSAVED_S
    else:
        unsaved_s = max(min(now - saved_at, ran_s), 0)
    return _loss(run, 2 * UNSAVED_S + unsaved_s if ran_s < _SHORT_STAY_S else unsaved_s)


def usable_gpus(run: RunningJob, gpus: int) -> int:
    """How many of a victim's GPUs a job of this size can use. Its CPUs alone count as one."""
    return min(run.gpus, gpus) or 1


def cheapest_first(runs: Iterable[RunningJob], now: Seconds) -> list[RunningJob]:
    return sorted(runs, key=lambda run: (run.job.priority, loss_of(run, now), run.id))


def _loss(run: RunningJob, unsaved_s: Seconds) -> float:
    job, bother = run.job, _FREE_BOTHER_GPU_SECONDS if run.free else _BOTHER_GPU_SECONDS
    return (run.gpus * (job.notice_s + _RESTART_S + unsaved_s) + bother) * (1 + _MORE_EACH_TIME * job.preemptions)
