"""The engine as its callers see it: told of events, asked for decisions."""

import gc
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from scheduling.engine.cycle import Cycle
from scheduling.engine.explain import explain
from scheduling.engine.extensions import why_not_renewed, why_not_upgraded
from scheduling.engine.memory import remember, restore
from scheduling.engine.policy import Policy
from scheduling.engine.prospects import Survey, survey
from scheduling.engine.records import (
    AccountId,
    Attempt,
    Decision,
    Job,
    JobId,
    Node,
    Reason,
    Seconds,
    Snapshot,
    Standing,
    Window,
)
from scheduling.engine.scores import Score, scores
from scheduling.engine.state import State
from scheduling.engine.windows import notice_times

_DEFAULT_POLICY = Policy()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """On a large cluster, Python's search for garbage among objects that are all alive takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Engine:
    """One cluster's scheduler. Built again from `snapshot()` and `memory()`, it decides exactly as it would have."""

    def __init__(
        self,
        snapshot: Snapshot,
        memory: Mapping[str, Any] | None = None,
        policy: Policy = _DEFAULT_POLICY,
        *,
        spent: "Engine | None" = None,
    ) -> None:
        """A spent engine is taken apart for what it has built. That changes no decision."""
        with _collector_paused():
            self._state: State = restore(snapshot, memory or {}, policy, spent._state if spent else None)
        self._look_again_at: float = math.inf

    def snapshot(self) -> Snapshot:
        return self._state.snapshot()

    def memory(self) -> dict[str, Any]:
        return remember(self._state)

    def submit(self, job: Job, now: Seconds) -> None:
        """Queue a job, for the first time or again. One that the engine already has is left as it is."""
        state = self._state
        state.advance(now)
        if job.id not in state.tickets and job.id not in state.runs:
            state.set_aside.pop(job.id, None)
            state.submit(job)

    def withdraw(self, job_id: JobId) -> None:
        self._state.withdraw(job_id)

    def end(self, job_id: JobId, now: Seconds) -> None:
        """An attempt has left its nodes. Submit the job again if it is to go on."""
        self._state.advance(now)
        run = self._state.runs[job_id]
        self._state.remove(run)
        if not run.free:
            self.record_use(run.job.project, run.gpus, run.attempt.started_at, now)

    def record_use(self, project: AccountId, gpus: int, started_at: Seconds, ended_at: Seconds) -> None:
        """Count the charged use of an attempt that has ended, once. Negative GPUs are a refund."""
        state = self._state
        if share := state.tree.shares.get(project):
            state.tree.record_use(share, gpus, started_at, ended_at)

    def update_attempt(self, attempt: Attempt, now: Seconds) -> None:
        """A running job has checkpointed, or has been renewed or upgraded."""
        state = self._state
        state.advance(now)
        state.remove(state.runs[attempt.job.id])
        state.adopt([attempt])
        state.shaken = True
        state.tree.refresh()

    def set_node(self, node: Node, now: Seconds) -> None:
        """A node is new or has changed. That is rare, so every index is simply built again."""
        self._state.advance(now)
        voided = self._state.voided
        self._state = self._copy(now, nodes=[*(old for old in self._state.nodes if old.name != node.name), node])
        self._state.voided = voided | self._state.voided

    def decide(self, now: Seconds) -> list[Decision]:
        """What to start and whom to give notice. The engine takes its decisions as carried out."""
        self._state.advance(now)
        with _collector_paused():
            decisions = Cycle(self._state).run()
        self._look_again_at = decisions.look_again_at
        return decisions.taken

    def next_decision_at(self, now: Seconds) -> Seconds | None:
        """When to decide again if no event comes first."""
        moment = min((moment for moment in self._moments(now) if moment > now), default=math.inf)
        return None if moment == math.inf else int(moment)

    def _moments(self, now: Seconds) -> Iterator[float]:
        state = self._state
        yield self._look_again_at
        yield state.tree.next_change_at()
        yield from state.timers()
        if state.tickets:
            yield now + state.policy.review_s
        for run in state.limited.values():
            yield run.warn_at
        for booking in (*state.windows, *(promise.booking for promise in state.promises.values())):
            yield from notice_times(booking, now, state.longest_notice_s)

    def explain(self, now: Seconds, jobs: Collection[JobId] | None = None) -> dict[JobId, Standing]:
        """Where the waiting jobs stand, or some of them, in order."""
        return explain(self._at(now), jobs)

    def scores(self, now: Seconds) -> dict[AccountId, float]:
        """Recent use over recent entitlement: 1 is on pace, and infinity is an account with no entitlement now."""
        return {account: share.score for account, share in self._at(now).tree.shares.items()}

    def explained_scores(self, now: Seconds) -> dict[AccountId, Score]:
        return scores(self._at(now))

    def survey(self, now: Seconds) -> Survey:
        """For `Prospects`, which tell when a new job would start."""
        return survey(self._at(now))

    def set_aside(self) -> dict[JobId, Reason]:
        """Waiting jobs that cannot start on this cluster as it is, and that hold up nobody."""
        return {job: reason for job, (_, reason) in self._state.set_aside.items()}

    def consider_renewal(self, job_id: JobId, protection_s: Seconds, now: Seconds) -> Reason | None:
        """Why a session may not be protected until `now + protection_s`. None: it may."""
        return why_not_renewed(self._copy(now), job_id, protection_s)

    def consider_upgrade(self, job_id: JobId, min_runtime_s: Seconds, now: Seconds) -> Reason | None:
        """Why a free job may not become a batch job where it runs. None: it may."""
        return why_not_upgraded(self._copy(now), job_id, min_runtime_s)

    def promises(self) -> dict[JobId, Seconds]:
        return {job: promise.promised_at for job, promise in self._state.promises.items()}

    def voided_promises(self) -> dict[JobId, Reason]:
        """The promises voided since the engine was built. Such a job may have a new one already."""
        return dict(self._state.voided)

    def void_promises(self, reason: Reason) -> None:
        for promise in list(self._state.promises.values()):
            self._state.void(promise, reason)

    def promises_broken_by(self, windows: Sequence[Window], now: Seconds) -> list[JobId]:
        """The promises that would be void with these windows, in addition to or in place of those of the same id."""
        changed = {window.id for window in windows}
        calendar = [*(window for window in self._state.calendar if window.id not in changed), *windows]
        return sorted(self._copy(now, windows=calendar).voided.keys() & self._at(now).promises.keys())

    def _at(self, now: Seconds) -> State:
        return self._state if now == self._state.now else self._copy(now)

    def _copy(self, now: Seconds, **changes: Any) -> State:
        state = restore(replace(self.snapshot(), **changes), self.memory(), self._state.policy)
        state.advance(now)
        return state
