"""Taking a running job through its notice: the signal, the wait for its programs, and the requeue."""

import time

from launchers.journal import Journal, Stay
from launchers.slurm import commands, notices
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.notice_steps import Errand, NoticeSteps, StepProgress


class Evictions:
    """A stay's handle says whether it `is_told` and `is_signalled`, and the `errand` of its notice's step."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.notice_steps = journal, NoticeSteps()

    def withdraw_notice(self, stay: Stay) -> None:
        """Slurm has only passed on a signal. The eviction is the launcher's own step, and can be left out."""
        if stay.withdraw_notice():
            was_told = stay.handle.get("was_told") or stay.handle.get("is_told")
            self._journal.remember(stay, was_told=was_told, is_told=False, is_signalled=False)

    def reinstate_notice_if_leaving(self, stay: Stay, job: SlurmJob, last_seen_s: float) -> None:
        """A script may go on after the signal has ended one of its steps, and would then finish with work undone."""
        is_withdrawn = stay.handle.get("was_told") and not stay.handle.get("is_told")
        if not (is_withdrawn and stay.may_leave_for_withdrawn_notice(job.ended_s if job.has_ended else last_seen_s)):
            return
        steps = set(stay.handle.get("signalled_steps", ()))
        if job.has_ended or job.restarts != stay.handle["restarts"] or (steps and steps - set(notices.steps_of(job))):
            stay.reinstate_notice()
            self._journal.remember(stay, is_told=True)

    def advance(self, stay: Stay, job: SlurmJob) -> None:
        """For a job that runs."""
        if not stay.decision.job.key and time.time() >= notices.last_notice_s(stay, job):
            # Its owner has set no limit, so Slurm's is met as a preemption.
            stay.leave_by_s = min(stay.leave_by_s or job.ended_s, job.ended_s - notices.LIMIT_EARLY_S)
        if stay.handle.get("errand"):
            self._follow_notice_step(stay, job)
        if stay.leave_by_s is None or time.time() < notices.signal_due_s(stay, job):
            return
        if not stay.handle.get("is_told"):
            # Before the signal, or a crash just after it would make the job's exit look like a failure.
            self._journal.remember(stay, is_told=True)
        if stay.handle.get("errand") == Errand.END:
            return
        if time.time() >= stay.leave_by_s:
            evict(stay, job)
        elif not (stay.handle.get("is_signalled") or stay.decision.job.only_holds):
            own = notices.own_signal(job)
            if notices.is_sent_by_slurm(own, has_steps=bool(own and notices.steps_of(job))):
                self._signal_through_slurm(stay, job)
            else:
                self._start_errand(stay, job, Errand.TELL)
            self._journal.remember(stay, is_signalled=True)

    def _signal_through_slurm(self, stay: Stay, job: SlurmJob) -> None:
        self._journal.remember(stay, signalled_steps=(steps := notices.steps_of(job)))
        commands.run("scancel", *notices.signal_options(notices.own_signal(job), has_steps=bool(steps)), job.id)

    def _follow_notice_step(self, stay: Stay, job: SlurmJob) -> None:
        """The job's scripts are paused until its programs have exited. They go on only if the job is to go on."""
        errand, progress = Errand(stay.handle["errand"]), self.notice_steps.progress(stay.attempt)
        may_leave = notices.has_notice(stay, time.time())
        if progress is None:
            self._start_errand(stay, job, errand)
        elif errand is Errand.END and progress in (StepProgress.FINISHED, StepProgress.FAILED):
            evict(stay, job)
        elif progress is StepProgress.FAILED:
            self.notice_steps.log_failure(stay.attempt)
            commands.run("scancel", "--signal=CONT", "--full", job.id)
            if errand is Errand.TELL and stay.leave_by_s:
                self._signal_through_slurm(stay, job)
            self._end_errand(stay)
        elif progress is StepProgress.STARTING or errand is Errand.END:
            return
        elif errand is Errand.RESUME:
            if progress is StepProgress.FINISHED:
                self._end_errand(stay)
        elif not may_leave or (progress is StepProgress.FINISHED and job.says_done):
            self._start_errand(stay, job, Errand.RESUME)
        elif progress is StepProgress.FINISHED:
            stay.reinstate_notice()
            self._journal.remember(stay, is_told=True)
            self._start_errand(stay, job, Errand.END)
        elif errand is Errand.TELL:
            self._journal.remember(stay, errand=Errand.WAIT)

    def _start_errand(self, stay: Stay, job: SlurmJob, errand: Errand) -> None:
        self._journal.remember(stay, errand=errand)
        self.notice_steps.start(stay.attempt, job, errand)

    def _end_errand(self, stay: Stay) -> None:
        self.notice_steps.stop(stay.attempt)
        self._journal.remember(stay, errand="")


def evict(stay: Stay, job: SlurmJob) -> None:
    """Requeue the job if Slurm can. If Tranche will not run it again, it is removed at the next sync."""
    if can_requeue(stay, job):
        commands.run("scontrol", "requeuehold", job.id)
    else:
        commands.run("scancel", job.id)


def can_requeue(stay: Stay, job: SlurmJob) -> bool:
    return bool(stay.decision.job.key) and job.can_requeue
