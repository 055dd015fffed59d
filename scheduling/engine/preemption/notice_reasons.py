"""Telling a preempted job who gained and why."""

from scheduling.engine.fairshare.accounts import branches
from scheduling.engine.jobs import PendingJob, RunningJob
from scheduling.engine.preemption.rules import Cause, PreemptionPolicy
from scheduling.engine.reasons import booking_name, counted, duration, job_name, score_number, standing
from scheduling.engine.records import Reason

Numbers = dict[str, int | float | str]


def why_preempted(run: RunningJob, cause: Cause, pending: PendingJob, policy: PreemptionPolicy) -> Reason:
    gain = f"It is preempted for {job_name(pending)} ({counted(pending.gpus, 'GPU')})"
    numbers: Numbers = {"for_project": pending.project.name, "for_gpus": pending.gpus}
    match cause:
        case Cause.IDLE:
            return Reason("idle", f"{gain}, because its own GPUs are idle.", numbers)
        case Cause.WINDOW:
            bookings = (booking for node in run.uses for booking in node.bookings)
            name = booking_name(next(booking for booking in bookings if booking.is_for(pending)))
            return Reason("window", f"{gain}, which has first call on these GPUs in {name}.", numbers)
        case Cause.CLASS if not run.gpus:
            return Reason("free-class", f"{gain}, because a job without GPUs gives way to any that has some.", numbers)
        case Cause.CLASS if run.free:
            return Reason("free-class", f"{gain}, because free jobs give way to charged work.", numbers)
        case Cause.CLASS:
            return Reason("debug", f"{gain}, because debug jobs go before all unprotected work.", numbers)
        case Cause.FAIR_SHARE:
            return _for_fair_share(run, pending, policy, gain, numbers)
        case Cause.PRIORITY:
            numbers["for_priority"], numbers["priority"] = pending.job.priority, run.job.priority
            text = f"{gain}, which has priority {pending.job.priority} against its {run.job.priority}."
            return Reason("priority", text, numbers)
        case Cause.TURN:
            waited_s = numbers["waited_s"] = policy.state.now - pending.job.queued_at
            equal = "is free too" if run.free else "has the same priority"
            return Reason("turn", f"{gain}, which {equal} and has waited {duration(waited_s)} for its turn.", numbers)


def _for_fair_share(
    run: RunningJob, pending: PendingJob, policy: PreemptionPolicy, gain: str, numbers: Numbers
) -> Reason:
    if run.project.yields and not pending.project.yields:
        return Reason("budget-spent", f"{gain}, because {run.project.name} has spent its budget.", numbers)
    code, (mine, theirs) = "fair-share", branches(pending.project, run.project)
    if not policy.outranks(pending, mine, theirs):
        code, mine, theirs = "entitlement", pending.project, run.project
        numbers["for_held_gpus"], numbers["for_entitled_gpus"] = mine.held_gpus, round(mine.entitled_gpus, 1)
    held_gpus, entitled_gpus = theirs.held_gpus - theirs.leaving_gpus, round(theirs.entitled_gpus, 1)
    numbers["for_score"], numbers["score"] = score_number(mine), score_number(theirs)
    numbers["held_gpus"], numbers["entitled_gpus"] = held_gpus, entitled_gpus
    holds = f"holds {counted(held_gpus, 'GPU')} against {entitled_gpus:g}"
    return Reason(code, f"{gain}: {standing(mine)}, while {standing(theirs)} and {holds}.", numbers)
