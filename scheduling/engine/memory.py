"""What the engine knows that a snapshot does not say, as JSON, and the way back from both to a state."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from scheduling.engine import reasons
from scheduling.engine.fleet import names_of
from scheduling.engine.jobs import PendingJob, Placement
from scheduling.engine.policy import Policy
from scheduling.engine.records import Snapshot
from scheduling.engine.reservations.honouring import drop_what_cannot_be_kept
from scheduling.engine.reservations.windows import book_windows
from scheduling.engine.state import State


def remember(state: State) -> dict[str, Any]:
    return {
        "use": state.accounts.memory(),
        "turns": state.people.memory(state.now),
        "reviewed_at": state.reviewed_at,
        "debugged_at": state.debugged_at,
        "meters": state.meters.memory(),
        "holds": [
            [job, list(names_of(hold.replicas)), hold.ready_at]
            for job, hold in sorted(state.reservations.holds.items())
        ],
        "promises": [
            [job, list(names_of(promise.replicas)), promise.promised_at, promise.booking.starts_at]
            for job, promise in sorted(state.reservations.promises.items())
        ],
        "windows": [
            [booking.window.id, booking.starts_at, [[node.name, gpus] for node, gpus in booking.booked.items()]]
            for booking in state.reservations.windows
            if booking.window and booking.window.gpus
        ],
    }


def restore(snapshot: Snapshot, memory: Mapping[str, Any], policy: Policy, previous: State | None = None) -> State:
    state = State(snapshot, policy)
    if "use" in memory:
        state.accounts.recall(memory["use"])
    state.people.recall(memory.get("turns", ()))
    state.meters.recall(*memory.get("meters", ()))
    state.reviewed_at, state.debugged_at = memory.get("reviewed_at"), memory.get("debugged_at")
    state.adopt({attempt.job.id: attempt for attempt in snapshot.attempts}.values())
    if previous and previous.now <= state.now:
        reserved = previous.reservations.holds.keys() | previous.reservations.promises.keys()
        waiting = (job for job in snapshot.queued if job.id not in state.running.jobs)
        state.pending.take_over(previous.pending, waiting, reserved)
    for job in snapshot.queued:
        if job.id not in state.running.jobs and job.id not in state.pending.jobs:
            state.pending.submit(job, state.now)
    state.accounts.refresh()
    _restore_claims(state, memory)
    book_windows(state, {(window, start): dict(gpus) for window, start, gpus in memory.get("windows", ())})
    drop_what_cannot_be_kept(state)
    return state


def _restore_claims(state: State, memory: Mapping[str, Any]) -> None:
    for job, nodes, ready_at in memory.get("holds", ()):
        if (pending := _claimant(state, job, nodes)) and (replicas := _placement(state, nodes)):
            state.hold(pending, replicas, ready_at)
    for job, nodes, promised_at, starts_at in memory.get("promises", ()):
        if (pending := _claimant(state, job, nodes)) and pending.free:
            continue
        if pending and (replicas := _placement(state, nodes)):
            state.promise(pending, replicas, promised_at, starts_at)
        elif pending:
            state.reservations.voided[job] = reasons.lost_capacity(
                next(name for name in nodes if name not in state.fleet.named)
            )
        elif job in state.pending.set_aside:
            state.reservations.voided[job] = state.pending.set_aside[job][1]


def _claimant(state: State, job: int, nodes: list[str]) -> PendingJob | None:
    pending = state.pending.jobs.get(job)
    if pending is None or job in state.pending.backing_off or pending.shape.replicas != len(nodes):
        return None
    return pending


def _placement(state: State, nodes: list[str]) -> Placement | None:
    named = state.fleet.named
    return {named[name]: count for name, count in Counter(nodes).items()} if named.keys() >= set(nodes) else None
