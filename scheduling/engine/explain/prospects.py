"""When a job that has not been submitted would start.

Waiting jobs have taken all that they can take now. So whether a new one starts, preempts others or gets a promise is
for the real engine to say, with the queue left out. If it does none of that, its place in the queue gives its backlog.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from scheduling.engine import cycle
from scheduling.engine.explain.backlogs import Backlog, Backlogs, WorkBySize, budgeted_work_s, with_job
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
    """The longest that it waits. An estimated start has a backlog instead."""
    jobs_ahead: int = 0
    obstacle: str = ""
    """What would keep it waiting even if it were first."""
    backlog: Backlog | None = None


@dataclass(slots=True)
class Survey:
    """All that a prospect needs to know of a cluster. It stays small when the queue is long."""

    snapshot: Snapshot
    memory: Mapping[str, Any]
    policy: Policy
    budgeted_s: float
    fronts: dict[Line, int] = field(default_factory=dict)
    """How many jobs are ahead of a line's first."""
    tails: dict[Line, dict[tuple[int, int], tuple[int, WorkBySize]]] = field(default_factory=dict)
    """For a line's last job of each priority and owner: its place, and the line's work up to it."""


def survey(state: State) -> Survey:
    claimed = {**state.reservations.holds, **state.reservations.promises}
    jobs = [state.pending.jobs[job].job for job in claimed]
    found = Survey(replace(state.snapshot(), queued=jobs), remember(state), state.policy, budgeted_work_s(state))
    place, work = 0, dict[Line, WorkBySize]()
    for pending in waiting_order(state, _markers(state)):
        line = pending.project.id, pending.free
        if pending.id == _NEW:
            found.fronts[line] = place
            continue
        place += 1
        if pending.id not in state.pending.backing_off and pending.id not in claimed:
            work[line] = with_job(work.get(line, {}), pending)
            found.tails.setdefault(line, {})[pending.job.priority, pending.job.owner] = place, work[line]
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
        alone, (ahead, work) = explain(state, [_NEW])[_NEW], self._ahead_of(job)
        pending = state.pending.jobs.get(_NEW)
        backlog = Backlogs(state, surveyed.budgeted_s).of(pending, work) if pending else None
        if not taken:
            state.withdraw(_NEW)
            self._state = state
        if alone.starts_at is not None:
            return Prospect(Entry.PROMISED, alone.starts_at - now, obstacle=alone.blocker.text)
        if backlog is None:
            return Prospect(Entry.UNKNOWN, None, ahead, alone.blocker.text)
        is_the_queue = ahead and backlog.not_before - now + backlog.protected_s <= backlog.queued_s
        return Prospect(Entry.ESTIMATED, None, ahead, "" if is_the_queue else alone.blocker.text, backlog)

    def _ahead_of(self, job: Job) -> tuple[int, WorkBySize]:
        """How many jobs would be ahead of it, and how much work in its own line."""
        if job.job_class is JobClass.DEBUG:
            return 0, {}
        line = job.project, job.job_class is JobClass.FREE
        behind = [
            tail
            for (priority, owner), tail in self._survey.tails.get(line, {}).items()
            if priority > job.priority or (priority, owner) == (job.priority, job.owner)
        ]
        return max(behind, key=lambda tail: tail[0], default=(self._survey.fronts.get(line, 0), {}))
