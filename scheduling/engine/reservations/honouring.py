"""Starting the jobs whose held or promised GPUs are ready, clearing booked GPUs, and dropping what cannot be kept."""

import math

from scheduling.engine import reasons
from scheduling.engine.caps import claimed_before, claimed_gpus, is_within_caps_now
from scheduling.engine.decisions import Decisions
from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, RunningJob
from scheduling.engine.placement import Placer, breaks_a_booking
from scheduling.engine.reservations import promises, windows
from scheduling.engine.reservations.store import Hold, Promise
from scheduling.engine.resources import Resources, is_enough
from scheduling.engine.state import State


def drop_what_cannot_be_kept(state: State) -> None:
    reservations = state.reservations
    if not (reservations.needs_recheck or reservations.windows or state.accounts.spent or state.accounts.capped):
        return
    reservations.needs_recheck = False
    windows.close_ended_windows(state)
    for _, promise in sorted(reservations.promises.items()):
        if reason := promises.why_void(state, promise):
            state.void(promise, reason)
    for _, hold in sorted(reservations.holds.items(), reverse=True):
        pending, project = hold.pending, hold.pending.project
        lost = any(pending.is_barred_from(node) or not is_enough(node.soon) for node in hold.placement.uses)
        barred = not pending.free and (not project.may_be_charged or _is_over_a_cap(state, pending))
        if lost:
            state.meters.waive(pending.id)
        if lost or barred or project.stopped:
            state.requeue(pending)


def start_jobs_whose_victims_have_left(decisions: Decisions) -> None:
    """Idle GPUs go to the holds that are due first."""
    holds = sorted(decisions.state.reservations.holds.values(), key=lambda hold: (hold.ready_at, hold.pending.id))
    held_for_later: dict[NodeState, Resources] = {}
    for hold in holds:
        for node, use in hold.placement.uses.items():
            held_for_later[node] = held_for_later.get(node, 0) + use
    for hold in holds:
        is_ready = True
        for node, use in hold.placement.uses.items():
            held_for_later[node] -= use
            is_ready = is_ready and is_enough(node.idle + held_for_later[node])
        if is_ready and _has_room_under_caps(decisions.state, hold):
            _start_on_hold(decisions, hold)


def _has_room_under_caps(state: State, hold: Hold) -> bool:
    """Before its own victims are due to have left, it must not take the room that was made for another job."""
    pending = hold.pending
    if pending.free or hold.ready_at <= state.now:
        return is_within_caps_now(pending)
    return all(claimed_gpus(state, account, pending) <= cap_gpus for account, cap_gpus in pending.project.caps)


def _start_on_hold(decisions: Decisions, hold: Hold) -> None:
    """Victims that left late can have pushed the job's protection across a booking."""
    if any(node.bookings for node in hold.placement.uses):
        decisions.state.requeue(hold.pending)
    if not breaks_a_booking(decisions.state, hold.pending, hold.placement):
        decisions.start(hold.pending, hold.placement, reasons.STARTED_ON_HOLD)


def start_held_jobs_elsewhere(decisions: Decisions, placer: Placer) -> None:
    """Other GPUs can come free before a job's victims have left."""
    for _, hold in sorted(decisions.state.reservations.holds.items()):
        if (placement := placer.place(hold.pending)) and _has_room_under_caps(decisions.state, hold):
            decisions.start(hold.pending, placement, reasons.started(hold.pending))


def start_promised_jobs(decisions: Decisions) -> None:
    state, now = decisions.state, decisions.state.now
    for promise in sorted(state.reservations.promises.values(), key=lambda each: (each.promised_at, each.pending.id)):
        pending, placement = promise.pending, promise.placement
        is_clear = all(is_enough(node.idle - use) for node, use in placement.uses.items())
        if is_clear and not breaks_a_booking(state, pending, placement) and _may_start_under_caps(state, promise):
            decisions.start(pending, placement, reasons.started_as_promised(promise.promised_at, now))
        else:
            promises.bring_forward(state, promise)


def _may_start_under_caps(state: State, promise: Promise) -> bool:
    """An early start must also leave room for what else is held or promised there."""
    pending = promise.pending
    if promise.booking.starts_at <= state.now:
        return is_within_caps_now(pending)
    return all(account.held_gpus + account.pledged_gpus <= cap_gpus for account, cap_gpus in pending.project.caps)


def start_promised_jobs_elsewhere(decisions: Decisions, placer: Placer, *, is_review: bool) -> None:
    """A promise is for its own nodes, so call this only once the queue has been offered all other GPUs."""
    state = decisions.state
    for _, promise in sorted(state.reservations.promises.items()):
        if (placement := placer.place(promise.pending)) and _may_start_under_caps(state, promise):
            decisions.start(promise.pending, placement, reasons.started_as_promised(promise.promised_at, state.now))
        elif is_review:
            promises.move_onto_free_jobs(placer, promise)


def clear_booked_gpus(decisions: Decisions) -> None:
    state, now = decisions.state, decisions.state.now
    promised = [promise.booking for _, promise in sorted(state.reservations.promises.items())]
    for booking in state.reservations.windows + promised:
        if booking.starts_at - state.running.longest_notice_s <= now and not booking.shared:
            for run in windows.due_to_leave(booking, now):
                pending = booking.pending
                decisions.give_notice(run, reasons.booked(booking, now), pending.id if pending else None)
                if pending:
                    state.meters.run(pending, "promise", 0, booking.starts_at, has_victims=True)


def withdraw_needless_notices(decisions: Decisions) -> None:
    """A victim stays if the job that it was preempted for has been cancelled, or has started elsewhere."""
    state, reservations = decisions.state, decisions.state.reservations
    for _, run in sorted(state.running.revocable.items()):
        for_job = run.attempt.notice_for
        if for_job not in reservations.holds and for_job not in reservations.promises and _may_stay(state, run):
            decisions.withdraw_notice(run, reasons.NOTICE_WITHDRAWN)


def _may_stay(state: State, run: RunningJob) -> bool:
    """Any other cause for a notice is found later in the cycle, and then this one stands."""
    has_room = all(not node.draining and is_enough(node.soon - use) for node, use in run.uses.items())
    caps = () if run.free else run.project.caps
    is_within_caps = all(each.held_gpus + each.pledged_gpus - each.leaving_gpus + run.gpus <= cap for each, cap in caps)
    may_run = not run.project.stopped if run.free else run.project.may_be_charged
    return has_room and is_within_caps and may_run and state.now < (run.leave_by or 0)


def _is_over_a_cap(state: State, pending: PendingJob) -> bool:
    """Whether the holds below one of its caps would pass it, even once all victims have left."""
    return any(
        claimed_before(state, account, -math.inf) - account.leaving_gpus > cap for account, cap in pending.project.caps
    )
