"""The decisions of one cycle, each applied to the state as it is taken."""

from scheduling.engine.jobs import PendingJob, Placement, RunningJob
from scheduling.engine.records import Decision, JobId, Notice, Reason, Start
from scheduling.engine.state import State


class Decisions:
    def __init__(self, state: State) -> None:
        self.state = state
        self.taken: list[Decision] = []

    def start(self, pending: PendingJob, replicas: Placement, reason: Reason) -> None:
        attempt = self.state.start(pending, replicas)
        self.taken.append(Start(pending.id, attempt.nodes, attempt.protected_until, reason))

    def give_notice(self, run: RunningJob, reason: Reason, for_job: JobId | None = None) -> None:
        self._notify(run, Notice(run.id, self.state.now + run.job.notice_s, reason, for_job))

    def end_at_limit(self, run: RunningJob, reason: Reason) -> None:
        self._notify(run, Notice(run.id, max(run.protected_until, self.state.now), reason, final=True))
        self.state.accounts.rescore(run.project.path)

    def _notify(self, run: RunningJob, notice: Notice) -> None:
        self.taken.append(notice)
        self.state.running.give_notice(run, notice.leave_by, self.state.now)
