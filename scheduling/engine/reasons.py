"""The sentences that go with starts, notices and refusals."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from scheduling.engine.policy import HOUR, MINUTE
from scheduling.engine.records import JobClass, Reason, Seconds, WindowKind

if TYPE_CHECKING:
    from scheduling.engine.fairshare.accounts import AccountUsage
    from scheduling.engine.jobs import PendingJob, RunningJob
    from scheduling.engine.reservations.bookings import Booking


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: Seconds) -> str:
    if seconds < 2 * MINUTE:
        return f"{max(seconds, 0)} s"
    if seconds < 2 * HOUR:
        return f"{round(seconds / MINUTE)} min"
    return f"{round(seconds / HOUR, 1):g} h"


def standing(account: AccountUsage) -> str:
    if account.score == math.inf:
        return f"{account.name} has no budget here now"
    return f"{account.name} is at {account.score:.0%} of its entitlement"


def score_number(account: AccountUsage) -> float | str:
    """JSON has no infinity."""
    return "no budget" if account.score == math.inf else round(account.score, 4)


def job_name(work: PendingJob | RunningJob) -> str:
    return f"job {work.id} of {work.project.name}"


def booking_name(booking: Booking) -> str:
    if booking.window:
        kind = "maintenance" if booking.window.kind is WindowKind.MAINTENANCE else "the window"
        return f"{kind} “{booking.window.name}”"
    return f"the start promised to {job_name(booking.pending)}" if booking.pending else ""


STARTED_FREE = Reason("idle-gpus", "It started on GPUs that no charged job could use, without protection.")
STARTED_DEBUG = Reason("debug", "It started ahead of the queue, as debug jobs do.")
STARTED_ON_HOLD = Reason("room-made", "It started on the GPUs that were held for it while other work left.")
NOTICE_WITHDRAWN = Reason("notice-withdrawn", "The job that it was preempted for does not need its GPUs any more.")


def started(pending: PendingJob) -> Reason:
    if pending.free:
        return STARTED_FREE
    if pending.job.job_class is JobClass.DEBUG:
        return STARTED_DEBUG
    project = pending.project
    text = f"It was the first job in fair-share order that fitted; {standing(project)}."
    return Reason("fair-share", text, {"score": score_number(project)})


def started_as_promised(promised_at: Seconds, now: Seconds) -> Reason:
    if now == promised_at:
        text = "It started at the promised time."
    else:
        side = "before" if now < promised_at else "after"
        text = f"It started {duration(abs(promised_at - now))} {side} the promised time."
    return Reason("promise", text, {"promised_at": promised_at})


def reached_limit(run: RunningJob) -> Reason:
    if run.job.time_left_s is not None:
        return Reason("limit", "It is reaching its time limit.")
    kind = "session" if run.job.job_class is JobClass.SESSION else "debug job"
    limit_s = run.protected_until - run.started_at
    return Reason("limit", f"This {kind} is reaching its limit of {duration(limit_s)}.", {"limit_s": limit_s})


def drained(node: str) -> Reason:
    return Reason("drain", f"Node {node} is being drained, and this job is not protected any more.", {"node": node})


def budget_spent(project: AccountUsage) -> Reason:
    policy = project.spec.policy.value
    text = f"{project.name} has spent its budget, and its policy is “{policy}”."
    return Reason("budget-spent", text, {"account": project.name, "policy": policy})


def at_cap(account: AccountUsage, more_gpus: int) -> Reason:
    cap_gpus, gpus = account.spec.cap_gpus or 0, account.held_gpus + account.pledged_gpus
    text = f"{account.name} holds or is promised {counted(gpus, 'GPU')} and may hold at most {cap_gpus} at once"
    text += f", which leaves no room for {more_gpus} more." if more_gpus else "."
    return Reason("cap", text, {"account": account.name, "held_gpus": gpus, "cap_gpus": cap_gpus})


def booked(booking: Booking, now: Seconds) -> Reason:
    when = f", in {duration(booking.starts_at - now)}" if booking.starts_at > now else ""
    text, numbers = f"Its GPUs are needed for {booking_name(booking)}{when}", {"starts_at": booking.starts_at}
    if pending := booking.pending:
        text += f": that job needs {counted(pending.gpus, 'GPU')} together, and has waited for protections to end."
        return Reason("promise", text, {**numbers, "for_project": pending.project.name, "for_gpus": pending.gpus})
    is_maintenance = booking.window and booking.window.kind is WindowKind.MAINTENANCE
    return Reason("maintenance" if is_maintenance else "window", f"{text}.", numbers)


def lost_capacity(node: str) -> Reason:
    return Reason("lost-capacity", f"Node {node}, on which the start was promised, lost capacity.", {"node": node})


def promise_meets_window(booking: Booking) -> Reason:
    return Reason(
        "lost-capacity", f"The promised GPUs went to {booking_name(booking)}.", {"starts_at": booking.starts_at}
    )
