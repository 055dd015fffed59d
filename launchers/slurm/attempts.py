"""Taking each attempt from its release to its end. Any step may be repeated, so the launcher may die at any."""

import logging
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress

from launchers.journal import Journal, Stay
from launchers.protocol import EventKind
from launchers.slurm import commands, submitting
from launchers.slurm.commands import SlurmRefusal
from launchers.slurm.jobs import AdminComment, SlurmJob
from launchers.slurm.nodes import read_nodes
from launchers.slurm.notice_signal import NoticeSignal, notice_signal_of
from launchers.slurm.remembered_jobs import JobMemory
from tranche.reports import slurm_mark

FIRST_IN_LINE = 2**31
"""A priority, so that a released job does not wait behind the jobs that Slurm schedules itself."""
SHELL_STEP = "tranche-shell"
SIGNAL_EARLY_S = 2
"""A job's own signal is sent this much before its lead time, so that a slow poll does not shorten it."""
_OWN_ENDS = {"COMPLETED": EventKind.ENDED, "CANCELLED": EventKind.CANCELLED, "TIMEOUT": EventKind.TIMED_OUT}

log = logging.getLogger(__name__)


class Attempts:
    """A stay's handle has its job's `key` and `restarts`, and says which steps have been taken."""

    def __init__(self, journal: Journal, history: JobMemory, *, start_within_s: float, as_owners: bool) -> None:
        self._journal, self._history = journal, history
        self._start_within_s, self._as_owners = start_within_s, as_owners

    def advance(self, stay: Stay, jobs: Mapping[str, SlurmJob], last_seen_s: float) -> None:
        """`jobs` has been listed since the last step, and the listing before it was made at `last_seen_s`."""
        try:
            if not key_of(stay):
                self._submit(stay, jobs)
            elif (job := jobs.get(id_of(stay))) is None or job.key != key_of(stay):
                gone = "Slurm no longer lists it as it was, and does not say how it ended."
                self._end_by_itself(stay, EventKind.ENDED, at_s=last_seen_s, message=gone)
            else:
                self._reinstate_notice_if_leaving(stay, job, last_seen_s)
                self._follow(stay, job)
        except SlurmRefusal as refusal:
            # Most likely the job has moved on since it was listed, which the next listing shows.
            log.warning("Attempt %d: %s", stay.attempt, refusal)

    def withdraw_notice(self, stay: Stay) -> None:
        """Slurm has only passed on a signal. The eviction is the launcher's own step, and can be left out."""
        if stay.withdraw_notice():
            was_told = stay.handle.get("was_told") or stay.handle.get("is_told")
            self._remember(stay, was_told=was_told, is_told=False, is_signalled=False)

    def _reinstate_notice_if_leaving(self, stay: Stay, job: SlurmJob, last_seen_s: float) -> None:
        """A script may go on after the signal has ended one of its steps, and would then finish with work undone."""
        is_withdrawn = stay.handle.get("was_told") and not stay.handle.get("is_told")
        if not (is_withdrawn and stay.may_leave_for_withdrawn_notice(job.ended_s if job.has_ended else last_seen_s)):
            return
        steps = set(stay.handle.get("signalled_steps", ()))
        if job.has_ended or job.restarts != stay.handle["restarts"] or (steps and steps - set(_steps_of(job))):
            stay.reinstate_notice()
            self._remember(stay, is_told=True)

    def _follow(self, stay: Stay, job: SlurmJob) -> None:
        if "restarts" not in stay.handle:
            if not (job.is_waiting and job.is_held):
                self._journal.finish(stay, EventKind.REFUSED, message="It is no longer held in Slurm.")
                return
            self._remember(stay, restarts=job.restarts, marked_s=_marked_s(job))
        self._note_checkpoint(stay, job)
        if job.restarts != stay.handle["restarts"]:
            if not job.is_leaving:
                self._end_requeued(stay, job)
        elif job.is_waiting:
            self._release_or_give_up(stay, job)
        else:
            if stay.started_s is None and job.nodes:
                self._note_start(stay, job)
                self._note_checkpoint(stay, job)
            if job.is_running:
                self._keep_or_evict(stay, job)
            elif job.has_ended:
                self._end(stay, job)

    def _submit(self, stay: Stay, jobs: Mapping[str, SlurmJob]) -> None:
        """The comment finds the job again if the launcher dies before it has the id."""
        if "comment" not in stay.handle:
            self._remember(stay, comment=f"tranche-attempt={stay.attempt}-{secrets.token_hex(8)}")
        mine = stay.handle["comment"], stay.decision.job.owner
        job_id = next((job.id for job in jobs.values() if (job.comment, job.user) == mine and job.is_waiting), "")
        stamp = AdminComment(int(time.time()), is_own=True)
        try:
            job_id = job_id or submitting.submit(stay.decision, mine[0], as_owners=self._as_owners)
            commands.update(job_id, AdminComment=stamp, Comment=mine[0])
        except SlurmRefusal as refusal:
            self._journal.finish(stay, EventKind.REFUSED, message=str(refusal))
        else:
            self._remember(stay, key=f"{job_id}@{stamp.number}")

    def _release_or_give_up(self, stay: Stay, job: SlurmJob) -> None:
        released_s = stay.handle.get("released_s")
        if released_s is None and stay.leave_by_s is None and not job.mark:
            self._release(stay, job)
        elif job.is_held:
            # Only a job that is seen to be held and waiting is sure not to start after all.
            why = "It had not started." if stay.leave_by_s else f"It was held or changed in Slurm: {job.reason}."
            self._journal.finish(stay, EventKind.REFUSED, message=stay.handle.get("trouble", why))
        elif stay.leave_by_s or job.mark or "trouble" in stay.handle:
            commands.run("scontrol", "hold", job.id)
        elif time.time() > stay.handle["released_s"] + self._start_within_s:
            self._remember(stay, trouble=f"Slurm did not start it within {self._start_within_s:g} s: {job.reason}.")
            commands.run("scontrol", "hold", job.id)

    def _release(self, stay: Stay, job: SlurmJob) -> None:
        work, nodes = stay.decision.job, list(dict.fromkeys(stay.decision.nodes))
        # Without a new start time, a requeued job waits two minutes.
        terms: dict[str, object] = {"StartTime": "now"}
        if work.key:
            terms |= {"ReqNodeList": ",".join(nodes), "NumNodes": f"{len(nodes)}-{len(nodes)}"}
            if len(nodes) > 1 and job.gpus_asked_per == "job":
                # Slurm would fill the first node and give the last what is left.
                terms["TresPerJob"] = ""
                terms["Gres"] = ":".join(filter(None, ["gpu", job.gpu_type, str(job.gpus // len(nodes))]))
            elif len(nodes) > 1 and job.gpus_asked_per == "task":
                terms["TasksPerNode"] = job.tasks // len(nodes)
            self._history.note_release(job, nodes)
        try:
            if work.key and len(nodes) < work.replicas:
                raise SlurmRefusal("Slurm cannot run two of a job's nodes on one.")
            commands.update(job.id, **terms)
            commands.run("scontrol", "release", job.id)
        except SlurmRefusal as refusal:
            self._remember(stay, released_s=time.time(), trouble=str(refusal))
            return
        self._remember(stay, released_s=time.time())
        with suppress(SlurmRefusal):
            commands.update(job.id, Priority=FIRST_IN_LINE)

    def _note_start(self, stay: Stay, job: SlurmJob) -> None:
        self._history.note_run(job)
        stay.started_s, stay.native_id = job.started_s, job.raw_id
        work = stay.decision.job
        step = f"--jobid={job.raw_id} --job-name={SHELL_STEP} --overlap --nodes=1 --ntasks=1"
        stay.connect = f"srun {step} --pty env TRANCHE_JOB_ID={work.id} bash -l"
        if job.gpus > work.replicas * work.gpus_per_replica:
            # Its owner has enlarged it between the last listing and the release.
            stay.leave_by_s = job.started_s
        self._remember(stay, raw_id=job.raw_id)

    def _note_checkpoint(self, stay: Stay, job: SlurmJob) -> None:
        """A job writes the time into its own comment. One from before the start is an earlier attempt's."""
        marked_s = _marked_s(job)
        if stay.started_s and marked_s >= stay.started_s and marked_s != stay.handle.get("marked_s"):
            stay.checkpointed_s = min(marked_s, int(time.time()))
            self._remember(stay, marked_s=marked_s)

    def _keep_or_evict(self, stay: Stay, job: SlurmJob) -> None:
        if not job.is_held and not stay.handle.get("is_held"):
            # It runs on, and is held from the moment that anybody requeues it.
            with suppress(SlurmRefusal):  # It has just ended.
                commands.run("scontrol", "hold", job.id)
                self._remember(stay, is_held=True)
        if stay.leave_by_s is None:
            return
        left_s, own = stay.leave_by_s - time.time(), self._own_signal(stay, job)
        if own and left_s > own.lead_s + SIGNAL_EARLY_S:
            return
        if not stay.handle.get("is_told"):
            # Before the signal, or a crash just after it would make the job's exit look like a failure.
            self._remember(stay, is_told=True)
        if left_s <= 0:
            self._evict(stay, job)
        elif not (stay.handle.get("is_signalled") or stay.decision.job.only_holds):
            self._remember(stay, signalled_steps=(steps := _steps_of(job)))
            commands.run("scancel", *_signal_options(own, has_steps=bool(steps)), job.id)
            self._remember(stay, is_signalled=True)

    def _own_signal(self, stay: Stay, job: SlurmJob) -> NoticeSignal | None:
        if "signal" not in stay.handle:
            self._remember(stay, signal=notice_signal_of(job.id) if stay.decision.job.key else None)
        return NoticeSignal(*stay.handle["signal"]) if stay.handle["signal"] else None

    def _evict(self, stay: Stay, job: SlurmJob) -> None:
        """Requeue the job. One that Tranche has cancelled is requeued too, and removed at the next sync."""
        if _resumes(stay, job):
            commands.run("scontrol", "requeuehold", job.id)
        else:
            commands.run("scancel", job.id)

    def _end(self, stay: Stay, job: SlurmJob) -> None:
        how = f"Slurm says {job.state}."
        if job.state in ("NODE_FAIL", "BOOT_FAIL"):
            self._journal.finish(stay, EventKind.LOST, at_s=job.ended_s, message=how)
        elif not stay.handle.get("is_told"):
            kind = _OWN_ENDS.get(job.state, EventKind.FAILED)
            self._end_by_itself(stay, kind, at_s=job.ended_s, exit_code=job.exit_code, message=how)
        elif _resumes(stay, job) and job.state != "CANCELLED":
            self._remember(stay, left_s=job.ended_s, exit_code=job.exit_code)
            try:
                self._evict(stay, job)
            except SlurmRefusal as refusal:
                self._journal.finish(stay, EventKind.ENDED, at_s=job.ended_s, message=str(refusal))
        else:
            self._journal.finish(stay, EventKind.ENDED, at_s=job.ended_s, exit_code=job.exit_code)

    def _end_requeued(self, stay: Stay, job: SlurmJob) -> None:
        """End the attempt at the job's new submit time, which is when it left its nodes. Slurm keeps no other."""
        at_s = stay.handle.get("left_s", job.submitted_s)
        if stay.started_s is None:
            self._journal.finish(stay, EventKind.REFUSED, message=f"Slurm requeued it at once: {job.reason}.")
        elif stay.handle.get("is_told"):
            self._journal.finish(stay, EventKind.ENDED, at_s=at_s, exit_code=stay.handle.get("exit_code"))
        elif "failed requeued" in job.reason.replace("_", " ") or _has_lost_a_node(stay):
            self._journal.finish(stay, EventKind.LOST, at_s=at_s, message="Slurm requeued it, because a node failed.")
        else:
            # Not as lost, or anybody could have a refund by requeueing their job.
            self._end_by_itself(stay, EventKind.ENDED, at_s=at_s, message="It was requeued in Slurm, as a new job.")

    def _end_by_itself(
        self, stay: Stay, kind: EventKind, *, at_s: float, message: str, exit_code: int | None = None
    ) -> None:
        if stay.started_s is not None:
            self._history.note_end(id_of(stay), key_of(stay))
            stay.leave_by_s = None
        self._journal.finish(stay, kind, at_s=at_s, exit_code=exit_code, message=message)

    def _remember(self, stay: Stay, **steps: object) -> None:
        stay.handle |= steps
        self._journal.save(stay)


def key_of(stay: Stay) -> str:
    return stay.decision.job.key or str(stay.handle.get("key", ""))


def id_of(stay: Stay) -> str:
    return key_of(stay).partition("@")[0]


def may_be_requeued(stay: Stay, at_s: float) -> bool:
    """Whether it has notice, or may still exit because of one that was withdrawn."""
    is_leaving = stay.leave_by_s is not None or stay.may_leave_for_withdrawn_notice(at_s)
    return is_leaving and bool(stay.decision.job.key) and stay.decision.job.resumable


def _signal_options(own: NoticeSignal | None, *, has_steps: bool) -> list[str]:
    if own and own.only_to_script:
        return [f"--signal={own.name}", "--batch"]
    # srun kills its tasks at once if it is signalled itself, so the script is signalled only without steps.
    if has_steps:
        return [f"--signal={own.name if own else 'TERM'}"]
    # Slurm would give the job's own signal to nobody, so no process can be counting on it.
    return ["--signal=TERM", "--full"]


def _resumes(stay: Stay, job: SlurmJob) -> bool:
    return bool(stay.decision.job.key) and stay.decision.job.resumable and job.can_requeue


def _steps_of(job: SlurmJob) -> list[str]:
    """Those that its script has started and that still run."""
    steps = commands.run("squeue", "--steps", "--noheader", f"--jobs={job.id}", "--format=%i %j")
    return re.findall(rf"(?m)^([\d_]+\.\d+) (?!{SHELL_STEP}$)", steps)


def _has_lost_a_node(stay: Stay) -> bool:
    nodes = read_nodes()
    return any(name not in nodes or nodes[name].has_failed_since(stay.started_s or 0) for name in stay.decision.nodes)


def _marked_s(job: SlurmJob) -> int:
    return max(map(int, slurm_mark("checkpoint").findall(job.comment)), default=0)
