"""When a job gets the signal of its notice, and which of its processes do."""

import re
from math import inf

from launchers.journal import Stay
from launchers.slurm import commands
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.notice_steps import NOTICE_STEP
from launchers.slurm.stamps import NoticeSignal

SHELL_STEP = "tranche-shell"
SIGNAL_EARLY_S = 2
"""A job's own signal is sent this much before its lead time, so that a slow poll does not shorten it."""
LIMIT_EARLY_S = 20
"""A job that was submitted to Tranche has left this long before its limit in Slurm."""
_SIGTERM = ("TERM", "SIGTERM", "15")


def has_notice(stay: Stay, at_s: float) -> bool:
    """Or may still exit because of one that was withdrawn."""
    return stay.leave_by_s is not None or stay.may_leave_for_withdrawn_notice(at_s)


def may_be_requeued(stay: Stay, at_s: float) -> bool:
    return has_notice(stay, at_s) and bool(stay.decision.job.key)


def next_step_s(stay: Stay, job: SlurmJob | None) -> float:
    """When there is something to do for it, even if Slurm gives no sign."""
    if job is None or not job.is_running or stay.started_s is None:
        return 0
    if stay.leave_by_s is None:
        return inf if stay.decision.job.key else last_notice_s(stay, job)
    return stay.leave_by_s if stay.handle.get("is_told") else signal_due_s(stay, job)


def last_notice_s(stay: Stay, job: SlurmJob) -> float:
    """A notice that is given later runs past the job's time limit in Slurm."""
    if not job.time_limit_s:
        return inf
    return job.ended_s - LIMIT_EARLY_S - min(stay.decision.notice_s, job.time_limit_s // 4)


def signal_due_s(stay: Stay, job: SlurmJob) -> float:
    """A job whose own time limit comes first is left to reach it."""
    leave_by_s, own = stay.leave_by_s or inf, own_signal(job)
    if stay.decision.job.key and job.time_limit_s and job.ended_s <= leave_by_s:
        return leave_by_s
    return leave_by_s - own.lead_s - SIGNAL_EARLY_S if own else 0


def own_signal(job: SlurmJob) -> NoticeSignal | None:
    return job.stamp.notice_signal if job.stamp else None


def is_sent_by_slurm(own: NoticeSignal | None, *, has_steps: bool) -> bool:
    """A job gets its own signal as it would in Slurm. Without steps nobody would, so nobody is counting on it."""
    return own is not None and (own.only_to_script or (has_steps and own.name not in _SIGTERM))


def signal_options(own: NoticeSignal | None, *, has_steps: bool) -> list[str]:
    if own and own.only_to_script:
        return [f"--signal={own.name}", "--batch"]
    # srun kills its tasks at once if it is signalled itself, so the script is signalled only without steps.
    return [f"--signal={own.name if own else 'TERM'}"] if has_steps else ["--signal=TERM", "--full"]


def steps_of(job: SlurmJob) -> list[str]:
    """Those that its script has started and that still run."""
    ids = ",".join(each.id for each in job.components)
    steps = commands.run("squeue", "--steps", "--noheader", f"--jobs={ids}", "--format=%i %j")
    return re.findall(rf"(?m)^([\d_+]+\.[\d+]+) (?!{SHELL_STEP}$|{NOTICE_STEP}$)", steps)
