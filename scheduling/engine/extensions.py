"""More protection for a job that is running: granted if it would win the same GPUs as a new job."""

from dataclasses import replace

from scheduling.engine import reasons
from scheduling.engine.caps import cap_in_the_way
from scheduling.engine.fairshare.accounts import branches
from scheduling.engine.fairshare.order import by_score
from scheduling.engine.jobs import PendingJob, RunningJob
from scheduling.engine.placement import replicas_on, room_without_free_jobs
from scheduling.engine.reasons import counted, job_name, score_number, standing
from scheduling.engine.records import JobClass, JobId, Reason, Seconds
from scheduling.engine.reservations.bookings import unbooked_room
from scheduling.engine.resources import is_enough
from scheduling.engine.state import State

_NOT_RUNNING = Reason("not-running", "It is not running.")


def why_not_renewed(state: State, job: JobId, protection_s: Seconds) -> Reason | None:
    run = state.running.jobs.get(job)
    if run is None:
        return _NOT_RUNNING
    if run.job.job_class is not JobClass.SESSION:
        return Reason("not-a-session", f"Only sessions are renewed, and this is a {run.job.job_class.value} job.")
    if run.leave_by is not None and (run.leave_by <= state.now or run.leave_by != run.protected_until):
        return Reason("leaving", "It has reached its end already.")
    return _why_not_won(state, run, JobClass.SESSION, protection_s)


def why_not_upgraded(state: State, job: JobId, min_runtime_s: Seconds) -> Reason | None:
    run = state.running.jobs.get(job)
    if run is None:
        return _NOT_RUNNING
    if not run.free:
        return Reason("not-free", f"Only free jobs are upgraded, and this is a {run.job.job_class.value} job.")
    if run.leave_by is not None:
        return Reason("leaving", "It has been given notice already.")
    return _why_not_won(state, run, JobClass.BATCH, min_runtime_s)


def _why_not_won(state: State, run: RunningJob, job_class: JobClass, protection_s: Seconds) -> Reason | None:
    """This takes the run off its nodes, so the state must be a copy."""
    now = state.now
    pending = state.pending.admit(replace(run.job, job_class=job_class, min_runtime_s=protection_s, queued_at=now))
    if isinstance(pending, Reason):
        return pending
    state.remove(run)
    if not run.free:
        state.accounts.record_use(run.project, run.gpus, run.started_at, now)
    if not pending.project.may_be_charged:
        return reasons.budget_spent(pending.project)
    if cap := cap_in_the_way(state, pending):
        return reasons.at_cap(cap.account, pending.gpus)
    for node, use in run.uses.items():
        if node.draining:
            return Reason("drain", f"Node {node.name} is being drained.", {"node": node.name})
        if not is_enough(node.soon - use):
            return Reason("held", f"Its GPUs on node {node.name} are held for another job.", {"node": node.name})
        room = unbooked_room(node, pending, now, now)
        if room is not None and not is_enough(room - use):
            binding = (booking for booking in node.bookings if booking.binds(pending, now, now))
            return reasons.booked(min(binding, key=lambda booking: booking.starts_at), now)
    return _why_outranked(state, run, pending)


def _why_outranked(state: State, run: RunningJob, pending: PendingJob) -> Reason | None:
    lanes = [lane for queue in (state.pending.debug_queue, state.pending.charged_queue) for lane in queue.lanes()]
    for other in sorted((lane[0] for lane in lanes), key=lambda other: (other.project.score, other.order)):
        if other.project.may_be_charged and not cap_in_the_way(state, other):
            why = _why_ahead(state, other, pending)
            if why and _would_use(state, other, run):
                text = (
                    f"Its GPUs would go to {job_name(other)}, which is waiting for {counted(other.gpus, 'GPU')}: {why}."
                )
                return Reason("outranked", text, {"behind_job": other.id, "score": score_number(pending.project)})
    return None


def _why_ahead(state: State, other: PendingJob, pending: PendingJob) -> str | None:
    if other.job.job_class is JobClass.DEBUG:
        return "debug jobs go first"
    if other.project is pending.project:
        first = state.people.place_of(other, state.now) < state.people.place_of(pending, state.now)
        return "it comes first in the project" if first else None
    if other.project.yields != pending.project.yields:
        return f"{pending.project.name} has spent its budget" if pending.project.yields else None
    mine, theirs = branches(pending.project, other.project)
    return f"{standing(theirs)} and {standing(mine)}" if by_score(theirs)[:2] <= by_score(mine)[:2] else None


def _would_use(state: State, other: PendingJob, run: RunningJob) -> bool:
    """Whether a waiting job fits on idle GPUs and free work with the run gone, and would not with it there."""
    now, with_it, without_it = state.now, 0, 0
    for node in state.fleet.healthy:
        room = room_without_free_jobs(node)
        without_it += replicas_on(node, room, other, now, now)
        with_it += replicas_on(node, room - run.uses.get(node, 0), other, now, now)
    return without_it >= other.shape.replicas and without_it > with_it and not _all_fit(state, other, with_it)


def _all_fit(state: State, other: PendingJob, replicas: int) -> bool:
    """Whether so many replicas serve every waiting job of this shape."""
    lanes = [lane for queue in (state.pending.debug_queue, state.pending.charged_queue) for lane in queue.lanes()]
    return replicas >= sum(len(lane) for lane in lanes if lane[0].family is other.family) * other.shape.replicas
