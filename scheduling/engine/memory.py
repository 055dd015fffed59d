"""What the engine knows that a snapshot does not say, as JSON, and the way back from both to a state."""

from collections.abc import Iterable, Mapping
from typing import Any

from scheduling.engine import reasons
from scheduling.engine.jobs import PendingJob, Placement
from scheduling.engine.policy import Policy
from scheduling.engine.records import AccountId, Attempt, Job, JobId, Seconds, Snapshot, WindowKind
from scheduling.engine.reservations.honouring import drop_what_cannot_be_kept
from scheduling.engine.reservations.windows import Remembered, book_windows
from scheduling.engine.state import State


def remember(state: State) -> dict[str, Any]:
    return {
        "use": state.accounts.memory(),
        "turns": state.people.memory(state.now),
        "reviewed_at": state.reviewed_at,
        "debugged_at": state.debugged_at,
        "meters": state.meters.memory(),
        "holds": [
            [job, list(hold.placement.names), hold.ready_at] for job, hold in sorted(state.reservations.holds.items())
        ],
        "promises": [
            [job, list(promise.placement.names), promise.promised_at, promise.booking.starts_at]
            for job, promise in sorted(state.reservations.promises.items())
        ],
        "windows": _remembered_windows(state),
    }


def restore(snapshot: Snapshot, memory: Mapping[str, Any], policy: Policy) -> State:
    state = State(snapshot, policy)
    _fill(state, snapshot.queued, snapshot.attempts, memory)
    book_windows(state, gpus_of_windows(memory.get("windows", ())))
    drop_what_cannot_be_kept(state)
    return state


def update(
    state: State,
    now: Seconds,
    jobs: Mapping[JobId, Job | Attempt | None],
    remaining_gpu_seconds: Mapping[AccountId, int],
    memory: Mapping[str, Any],
) -> None:
    """Take out the jobs that have changed and all that was remembered, and then go on as `restore` does."""
    reservations = state.reservations
    for job_id in (*reservations.holds, *reservations.promises):
        state.requeue(state.pending.jobs[job_id])
    reservations.voided, reservations.needs_recheck = {}, True
    for job_id in jobs:
        state.withdraw(job_id)
        if run := state.running.jobs.get(job_id):
            state.remove(run)
    state.advance(now)
    state.accounts.set_remaining(remaining_gpu_seconds)
    queued = [each for each in jobs.values() if isinstance(each, Job)]
    _fill(state, queued, [each for each in jobs.values() if isinstance(each, Attempt)], memory)
    has_any_ended = any(booking.ends_at <= now for booking in reservations.windows)
    if has_any_ended or memory.get("windows") != _remembered_windows(state):
        for booking in reservations.windows:
            booking.detach()
        book_windows(state, gpus_of_windows(memory.get("windows", ())))
    drop_what_cannot_be_kept(state)


def _fill(state: State, queued: Iterable[Job], attempts: Iterable[Attempt], memory: Mapping[str, Any]) -> None:
    """The state may be in use, so whatever is recalled here must replace what it had."""
    if "use" in memory:
        state.accounts.recall(memory["use"])
    state.people.recall(memory.get("turns", ()))
    state.meters.recall(*memory.get("meters", ()))
    state.reviewed_at, state.debugged_at = memory.get("reviewed_at"), memory.get("debugged_at")
    state.adopt({attempt.job.id: attempt for attempt in attempts}.values())
    for job in queued:
        if job.id not in state.running.jobs and job.id not in state.pending.jobs:
            state.pending.submit(job, state.now)
    state.accounts.refresh()
    _restore_claims(state, memory)


def _remembered_windows(state: State) -> list[Any]:
    """An occurrence that has the same GPUs as the one before it has None in their place."""
    remembered, latest = [], dict[int, object]()
    for booking in state.reservations.windows:
        if (window := booking.window) and window.kind is not WindowKind.MAINTENANCE and window.gpus:
            is_repeated, latest[window.id] = latest.get(window.id) == booking.booked, booking.booked
            gpus = None if is_repeated else [[node.name, gpus] for node, gpus in booking.booked.items()]
            remembered.append([window.id, booking.starts_at, gpus])
    return remembered


def gpus_of_windows(remembered: Iterable[list[Any]]) -> Remembered:
    """Read the `windows` of a memory."""
    found, latest = {}, dict[int, dict[str, int]]()
    for window, start, gpus in remembered:
        found[window, start] = latest[window] = latest[window] if gpus is None else dict(gpus)
    return found


def _restore_claims(state: State, memory: Mapping[str, Any]) -> None:
    for job, nodes, ready_at in memory.get("holds", ()):
        if (pending := _claimant(state, job, nodes)) and state.fleet.named.keys() >= set(nodes):
            state.hold(pending, Placement.on(pending.job, nodes, state.fleet), ready_at)
    for job, nodes, promised_at, starts_at in memory.get("promises", ()):
        if (pending := _claimant(state, job, nodes)) and pending.free:
            continue
        if pending and state.fleet.named.keys() >= set(nodes):
            state.promise(pending, Placement.on(pending.job, nodes, state.fleet), promised_at, starts_at)
        elif pending:
            state.reservations.voided[job] = reasons.lost_capacity(
                next(name for name in nodes if name not in state.fleet.named)
            )
        elif job in state.pending.set_aside:
            state.reservations.voided[job] = state.pending.set_aside[job][1]


def _claimant(state: State, job: int, nodes: list[str]) -> PendingJob | None:
    pending = state.pending.jobs.get(job)
    if pending is None or job in state.pending.backing_off or pending.job.replicas != len(nodes):
        return None
    return pending
