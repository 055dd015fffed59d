"""The decisions of one cycle, each applied to the state as it is taken."""

from dataclasses import replace

from scheduling.engine.jobs import PendingJob, Placement, RunningJob
from scheduling.engine.records import Attempt, Decision, JobId, Notice, NoticeWithdrawal, Reason, Start
from scheduling.engine.state import State


class Decisions:
    def __init__(self, state: State) -> None:
        self.state = state
        self.taken: list[Decision] = []
        self._withdrawn: dict[JobId, tuple[NoticeWithdrawal, Attempt]] = {}

    def start(self, pending: PendingJob, placement: Placement, reason: Reason) -> None:
        attempt = self.state.start(pending, placement)
        self.taken.append(Start(pending.id, attempt.nodes, attempt.protected_until, reason))

    def give_notice(self, run: RunningJob, reason: Reason, for_job: JobId | None = None) -> None:
        self._notify(run, Notice(run.id, min(self.state.now + run.job.notice_s, run.ends_at), reason, for_job))

    def end_at_limit(self, run: RunningJob, reason: Reason) -> None:
        self._notify(run, Notice(run.id, max(run.ends_at, self.state.now), reason, final=True))
        self.state.accounts.rescore(run.project.path)

    def withdraw_notice(self, run: RunningJob, reason: Reason) -> None:
        self.taken.append(withdrawal := NoticeWithdrawal(run.id, reason))
        self._withdrawn[run.id] = withdrawal, replace(run.attempt, leave_by=run.leave_by)
        self.state.running.set_notice(run, None, self.state.now)
        run.attempt = replace(run.attempt, notice_for=None)

    def _notify(self, run: RunningJob, notice: Notice) -> None:
        """If this cycle has withdrawn the job's earlier notice, that one stands after all."""
        if earlier := self._withdrawn.pop(run.id, None):
            withdrawal, run.attempt = earlier
            self.taken.remove(withdrawal)
        else:
            self.taken.append(notice)
        self.state.running.set_notice(run, run.attempt.leave_by if earlier else notice.leave_by, self.state.now)
