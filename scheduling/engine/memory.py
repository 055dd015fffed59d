"""What the engine knows that a snapshot does not say, as JSON, and the way back from both to a state."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from scheduling.engine import reasons
from scheduling.engine.cycle import take_back_what_cannot_be_kept
from scheduling.engine.fleet import Host, names_of
from scheduling.engine.policy import Policy
from scheduling.engine.records import Snapshot
from scheduling.engine.state import State
from scheduling.engine.windows import book_windows
from scheduling.engine.work import Ticket


def remember(state: State) -> dict[str, Any]:
    demand = state.debug_demand
    return {
        "use": state.tree.memory(),
        "turns": state.turns.memory(state.now),
        "debug_activity": demand.activity.memory(),
        "debug_sizes": [[gpus, meter.memory()] for gpus, meter in sorted(demand.sizes.items())],
        "buffer_node": state.buffer_host.name if state.buffer_host else None,
        "holds": [[job, list(names_of(hold.replicas)), hold.ready_at] for job, hold in sorted(state.holds.items())],
        "promises": [
            [job, list(names_of(promise.replicas)), promise.promised_at, promise.booking.starts_at]
            for job, promise in sorted(state.promises.items())
        ],
        "planned": [
            [*claim, moment]
            for claim, moment in sorted(state.planned.items())
            if moment + state.policy.review_s > state.now
        ],
        "searched": [[job, moment] for job, moment in sorted(state.searched.items())],
        "free_turns_at": state.free_turns_at,
        "windows": [
            [booking.window.id, booking.starts_at, [[host.name, gpus] for host, gpus in booking.loads.items()]]
            for booking in state.windows
            if booking.window and booking.window.gpus
        ],
    }


def restore(snapshot: Snapshot, memory: Mapping[str, Any], policy: Policy, spent: State | None = None) -> State:
    state = State(snapshot, policy)
    if "use" in memory:
        state.tree.recall(memory["use"])
    state.turns.recall(memory.get("turns", ()))
    state.debug_demand.activity.recall(memory.get("debug_activity", [0.0, 0]))
    for gpus, meter in memory.get("debug_sizes", ()):
        state.debug_demand.size(gpus).recall(meter)
    state.buffer_host = state.fleet.named.get(memory.get("buffer_node") or "")
    state.planned = {(project, saved_up): moment for project, saved_up, moment in memory.get("planned", ())}
    state.free_turns_at = memory.get("free_turns_at", 0)
    state.adopt({attempt.job.id: attempt for attempt in snapshot.attempts}.values())
    if spent:
        state.take_queues_of(spent, snapshot.queued)
    for job in snapshot.queued:
        if job.id not in state.runs and job.id not in state.tickets:
            state.submit(job)
    state.tree.refresh()
    _restore_claims(state, memory)
    state.searched = {job: moment for job, moment in memory.get("searched", ()) if job in state.tickets}
    book_windows(state, {(window, start): dict(gpus) for window, start, gpus in memory.get("windows", ())})
    take_back_what_cannot_be_kept(state)
    return state


def _restore_claims(state: State, memory: Mapping[str, Any]) -> None:
    for job, nodes, ready_at in memory.get("holds", ()):
        if (ticket := _claimant(state, job, nodes)) and (replicas := _hosts(state, nodes)):
            state.hold(ticket, replicas, ready_at)
    for job, nodes, promised_at, starts_at in memory.get("promises", ()):
        ticket = _claimant(state, job, nodes)
        if ticket and not ticket.free and (replicas := _hosts(state, nodes)):
            state.promise(ticket, replicas, promised_at, starts_at)
        elif ticket:
            state.voided[job] = reasons.lost_capacity(next(name for name in nodes if name not in state.fleet.named))
        elif job in state.set_aside:
            state.voided[job] = state.set_aside[job][1]


def _claimant(state: State, job: int, nodes: list[str]) -> Ticket | None:
    ticket = state.tickets.get(job)
    if ticket is None or job in state.backing_off or ticket.shape.replicas != len(nodes):
        return None
    return ticket


def _hosts(state: State, nodes: list[str]) -> dict[Host, int] | None:
    named = state.fleet.named
    return {named[name]: count for name, count in Counter(nodes).items()} if named.keys() >= set(nodes) else None
