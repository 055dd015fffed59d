"""Giving each window its nodes, and clearing booked GPUs in time."""

from collections.abc import Iterable, Iterator, Mapping

from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import RunningJob, Stage
from scheduling.engine.preemption.cost import loss_of
from scheduling.engine.records import Seconds, Window, WindowKind
from scheduling.engine.reservations.bookings import Booking, held_for_jobs
from scheduling.engine.resources import gpus_in, is_enough
from scheduling.engine.state import State

Remembered = Mapping[tuple[int, Seconds], Mapping[str, int]]
"""GPUs by node name, for a window's id and start."""


def book_windows(state: State, remembered: Remembered) -> None:
    """Windows keep the nodes they had. Whole nodes are chosen where possible, so that the owner's gangs fit."""
    current = [window for window in state.calendar if window.ends_at > max(state.now, window.starts_at)]
    current.sort(key=lambda window: (window.kind is not WindowKind.MAINTENANCE, window.starts_at, window.id))
    state.reservations.windows = [Booking(window.starts_at, window.ends_at, window=window) for window in current]
    for booking, window in zip(state.reservations.windows, current, strict=True):
        if window.kind is WindowKind.MAINTENANCE:
            named = [state.fleet.named[name] for name in window.nodes if name in state.fleet.named]
            # With its CPUs and memory, so that work without GPUs leaves too.
            booking.booked = {
                node: node.capacity
                for node in (named if window.nodes else state.fleet.nodes)
                if node.spec.gpus or not node.draining
            }
            booking.attach()
        else:
            kept = remembered.get((window.id, window.starts_at), {}).items()
            offers = ((state.fleet.named[name], gpus) for name, gpus in kept if name in state.fleet.named)
            _book_missing(state, booking, window, (offer for offer in offers if not offer[0].draining))
    for booking, window in zip(state.reservations.windows, current, strict=True):
        if window.kind is not WindowKind.MAINTENANCE and sum(booking.booked.values()) < window.gpus:
            best_first = sorted(state.fleet.healthy, key=lambda node: _unsuitability(node, booking, state.now))
            _book_missing(state, booking, window, ((node, window.gpus) for node in best_first))


def _book_missing(state: State, booking: Booking, window: Window, offers: Iterable[tuple[NodeState, int]]) -> None:
    """Take up to so many GPUs of each node in turn, of those that no window has at the time."""
    missing_gpus = window.gpus - sum(booking.booked.values())
    overlapping = [other.booked for other in state.reservations.windows if _overlap(booking, other)]
    for node, most_gpus in offers:
        unbooked_gpus = gpus_in(node.capacity) - sum(gpus_in(booked.get(node, 0)) for booked in overlapping)
        if (gpus := min(most_gpus, unbooked_gpus, missing_gpus)) > 0:
            if node not in booking.booked:
                node.bookings.append(booking)
            booking.booked[node] = booking.booked.get(node, 0) + gpus
            missing_gpus -= gpus


def _overlap(one: Booking, other: Booking) -> bool:
    return one.starts_at < other.ends_at and other.starts_at < one.ends_at


def _unsuitability(node: NodeState, booking: Booking, now: Seconds) -> tuple[int, ...]:
    """Best fit fills the first nodes first, so windows take the last."""
    promised = any(other.pending and _overlap(booking, other) for other in node.bookings)
    protected = (run for run in node.runs.values() if run.stage is Stage.PROTECTED)
    late_until = max((run.gone_by(now) for run in protected if booking.is_crossed_by(run, now)), default=0)
    return promised, bool(node.spec.taints), late_until, -node.index


def close_ended_windows(state: State) -> None:
    for booking in [booking for booking in state.reservations.windows if booking.ends_at <= state.now]:
        booking.detach()
        state.reservations.windows.remove(booking)


def due_to_leave(booking: Booking, now: Seconds) -> Iterator[RunningJob]:
    """The runs that must have notice now for booked GPUs to be empty on time. Give it before asking for the next."""
    for node in sorted(booking.booked, key=lambda node: node.index):
        moment = max(booking.starts_at, now)
        # A promised job cannot start on what is held for another.
        room = node.capacity - held_for_jobs(node) if booking.pending else node.capacity
        for other in node.bookings:
            if other is booking or (not other.shared and other.starts_at <= moment < other.ends_at):
                room -= other.booked[node]
        others = [run for run in node.runs.values() if not booking.is_for(run)]
        staying = [run for run in others if run.leave_by is None and run.ends_at > moment]
        room -= sum(run.uses[node] for run in staying)
        room -= sum(run.uses[node] for run in others if (run.leave_by or 0) > max(moment, now + 1) > now + 1)
        staying.sort(key=lambda run: (_lateness(run, moment, now), not run.free, loss_of(run, now), run.id))
        going = []
        for run in staying:
            if not is_enough(room):
                going.append(run)
                room += run.uses[node]
        for run in reversed(going):
            if is_enough(room - run.uses[node]):
                room -= run.uses[node]
            elif run.stage is Stage.UNPROTECTED and now + run.job.notice_s >= booking.starts_at:
                yield run


def _lateness(run: RunningJob, moment: Seconds, now: Seconds) -> Seconds:
    return max(run.gone_by(now) - moment, 0)


def notice_times(booking: Booking, now: Seconds, longest_notice_s: Seconds) -> Iterator[Seconds]:
    """The moments at which a booking needs a decision."""
    yield booking.starts_at
    yield booking.ends_at
    if booking.starts_at - longest_notice_s > now:
        yield booking.starts_at - longest_notice_s
    else:
        for node in booking.booked:
            for run in node.runs.values():
                yield booking.starts_at - run.job.notice_s
