"""When a job that has not been submitted would start.

Waiting jobs have taken all that they can take now. So whether a new one starts, preempts others or gets a promise is
for the real engine to say, with the queue left out. If it does none of that, its place in the queue gives an estimate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from scheduling.engine import cycle
from scheduling.engine.explain.estimates import QueueEstimator
from scheduling.engine.explain.standings import explain, waiting_order
from scheduling.engine.jobs import PendingJob, Shape
from scheduling.engine.memory import remember, restore
from scheduling.engine.policy import Policy
from scheduling.engine.records import AccountId, Job, JobClass, JobId, Seconds, Snapshot
from scheduling.engine.state import State

_NEW: JobId = -1
_FIRST_PRIORITY = 2**31
Line = tuple[AccountId, bool]
"""A project's charged jobs, or its free ones."""


class Entry(StrEnum):
    """How a job would come to start."""

    AT_ONCE = "at-once"
    AFTER_NOTICE = "after-notice"
    PROMISED = "promised"
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Prospect:
    entry: Entry
    wait_s: Seconds | None = None
    jobs_ahead: int = 0
    obstacle: str = ""
    """What would keep it waiting even if it were first."""


@dataclass(slots=True)
class Survey:
    """All that a prospect needs to know of a cluster. It stays small when the queue is long."""

    snapshot: Snapshot
    memory: Mapping[str, Any]
    policy: Policy
    dealt: list[tuple[Seconds, int]] = field(default_factory=list)
    """For each place in the queue, when it gets how many GPUs; then those that come free for nobody."""
    fronts: dict[Line, int] = field(default_factory=dict)
    """How many jobs are ahead of a line's first."""
    tails: dict[Line, dict[tuple[int, int], int]] = field(default_factory=dict)
    """The place of a line's last job of each priority and owner."""


def survey(state: State) -> Survey:
    claimed = [each.pending.job for each in state.reservations.holds.values()] + [
        each.pending.job for each in state.reservations.promises.values()
    ]
    found = Survey(replace(state.snapshot(), queued=claimed), remember(state), state.policy)
    estimator = QueueEstimator(state)
    for pending in waiting_order(state, _markers(state)):
        line = pending.project.id, pending.free
        if pending.id == _NEW:
            found.fronts[line] = len(found.dealt)
            continue
        starts_at = estimator.start_of(pending)
        found.dealt.append((state.now, 0) if starts_at is None else (starts_at, pending.gpus))
        if pending.id not in state.pending.backing_off:
            found.tails.setdefault(line, {})[pending.job.priority, pending.job.owner] = len(found.dealt)
    found.dealt += estimator.left_over()
    return found


def _markers(state: State) -> list[PendingJob]:
    """A job of no size at the head of each line. Where it comes in the order, so would a new job."""
    nothing, now = Shape(0, 0, 0, 0, frozenset(), 0), state.now
    return [
        PendingJob(
            Job(_NEW, account.id, _NEW, kind, 0, 0, 0, 0, now, now, _FIRST_PRIORITY), account, nothing, state.policy
        )
        for account in state.accounts.by_id.values()
        if not account.children
        for kind in (JobClass.BATCH, JobClass.FREE)
    ]


class Prospects:
    def __init__(self, surveyed: Survey) -> None:
        self._survey = surveyed
        self._state: State | None = None

    def of(self, job: Job) -> Prospect:
        surveyed, now = self._survey, self._survey.snapshot.now
        state, self._state = self._state or restore(surveyed.snapshot, surveyed.memory, surveyed.policy), None
        state.pending.submit(replace(job, id=_NEW, submitted_at=now, queued_at=now), now)
        taken = cycle.decide(state)
        if _NEW in state.running.jobs:
            return Prospect(Entry.AT_ONCE, 0)
        if hold := state.reservations.holds.get(_NEW):
            return Prospect(Entry.AFTER_NOTICE, max(0, hold.ready_at - now))
        alone = explain(state, [_NEW])[_NEW]
        if not taken:
            state.withdraw(_NEW)
            self._state = state
        ahead = self._jobs_ahead(job)
        if alone.starts_at is None:
            return Prospect(Entry.UNKNOWN, None, ahead, alone.blocker.text)
        if alone.promised:
            return Prospect(Entry.PROMISED, alone.starts_at - now, obstacle=alone.blocker.text)
        turn_at = self._turn_at(ahead, job.gpus) if ahead else now
        obstacle = alone.blocker.text if not ahead or alone.starts_at >= turn_at else ""
        return Prospect(Entry.ESTIMATED, max(alone.starts_at, turn_at) - now, ahead, obstacle)

    def _jobs_ahead(self, job: Job) -> int:
        if job.job_class is JobClass.DEBUG:
            return 0
        line = job.project, job.job_class is JobClass.FREE
        behind = [
            place
            for (priority, owner), place in self._survey.tails.get(line, {}).items()
            if priority > job.priority or (priority, owner) == (job.priority, job.owner)
        ]
        return max([self._survey.fronts.get(line, 0), *behind])

    def _turn_at(self, ahead: int, gpus: int) -> Seconds:
        """It gets the GPUs that would have gone to those behind it."""
        turn_at = self._survey.snapshot.now
        for moment, dealt_gpus in self._survey.dealt[ahead:]:
            turn_at, gpus = max(turn_at, moment), gpus - dealt_gpus
            if gpus <= 0:
                break
        return turn_at
