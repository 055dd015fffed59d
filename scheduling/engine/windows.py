"""Giving each window its nodes, and clearing booked GPUs in time."""

from collections.abc import Iterator, Mapping

from scheduling.engine.bookings import Booking, held_for_jobs
from scheduling.engine.fleet import Host
from scheduling.engine.loads import gpus_in, is_enough
from scheduling.engine.records import Seconds, Window, WindowKind
from scheduling.engine.state import State
from scheduling.engine.victims import loss_of
from scheduling.engine.work import Run, Stage

Remembered = Mapping[tuple[int, Seconds], Mapping[str, int]]
"""GPUs by node name, for a window's id and start."""


def book_windows(state: State, remembered: Remembered) -> None:
    """Windows keep the nodes they had. Whole nodes are chosen where possible, so that the owner's gangs fit."""
    current = [window for window in state.calendar if window.ends_at > max(state.now, window.starts_at)]
    current.sort(key=lambda window: (window.kind is not WindowKind.MAINTENANCE, window.starts_at, window.id))
    state.windows = [Booking(window.starts_at, window.ends_at, window=window) for window in current]
    for booking, window in zip(state.windows, current, strict=True):
        if window.kind is WindowKind.MAINTENANCE:
            named = [state.fleet.named[name] for name in window.nodes if name in state.fleet.named]
            for host in named if window.nodes else state.fleet.hosts:
                _book(booking, host, gpus_in(host.capacity))
            continue
        for name, gpus in remembered.get((window.id, window.starts_at), {}).items():
            if (kept := state.fleet.named.get(name)) and not kept.draining:
                _book(booking, kept, min(gpus, _unbooked_gpus(kept, booking), _missing_gpus(booking, window)))
    for booking, window in zip(state.windows, current, strict=True):
        if window.kind is not WindowKind.MAINTENANCE and _missing_gpus(booking, window) > 0:
            for host in sorted(state.fleet.healthy, key=lambda host: _unsuitability(host, booking, state.now)):
                _book(booking, host, min(_unbooked_gpus(host, booking), _missing_gpus(booking, window)))


def _missing_gpus(booking: Booking, window: Window) -> int:
    return window.gpus - sum(booking.loads.values())


def _book(booking: Booking, host: Host, gpus: int) -> None:
    if gpus <= 0:
        return
    if host not in booking.loads:
        host.bookings.append(booking)
        booking.loads[host] = gpus
    elif booking.window and booking.window.kind is not WindowKind.MAINTENANCE:
        booking.loads[host] += gpus


def _overlap(one: Booking, other: Booking) -> bool:
    return one.starts_at < other.ends_at and other.starts_at < one.ends_at


def _unbooked_gpus(host: Host, booking: Booking) -> int:
    booked = sum(other.loads[host] for other in host.bookings if other.window and _overlap(booking, other))
    return gpus_in(host.capacity) - booked


def _unsuitability(host: Host, booking: Booking, now: Seconds) -> tuple[int, ...]:
    """Best fit fills the first nodes first, so windows take the last."""
    promised = any(other.ticket and _overlap(booking, other) for other in host.bookings)
    protected = (run for run in host.runs.values() if run.stage is Stage.PROTECTED)
    late_until = max((run.gone_by(now) for run in protected if booking.is_crossed_by(run, now)), default=0)
    return promised, bool(host.node.taints), late_until, -host.index


def close_ended_windows(state: State) -> None:
    for booking in [booking for booking in state.windows if booking.ends_at <= state.now]:
        booking.detach()
        state.windows.remove(booking)


def due_to_leave(booking: Booking, now: Seconds) -> Iterator[Run]:
    """The runs that must have notice now for booked GPUs to be empty on time. Give it before asking for the next."""
    for host in sorted(booking.loads, key=lambda host: host.index):
        moment = max(booking.starts_at, now)
        # A promised job cannot start on what is held for another.
        room = host.capacity - held_for_jobs(host) if booking.ticket else host.capacity
        for other in host.bookings:
            if other is booking or (not other.shared and other.starts_at <= moment < other.ends_at):
                room -= other.loads[host]
        others = [run for run in host.runs.values() if not booking.is_for(run)]
        staying = [
            run for run in others if run.leave_by is None and not (run.limited and run.protected_until <= moment)
        ]
        room -= sum(run.need * run.replicas[host] for run in staying)
        room -= sum(
            run.need * run.replicas[host] for run in others if (run.leave_by or 0) > max(moment, now + 1) > now + 1
        )
        staying.sort(key=lambda run: (_lateness(run, moment, now), not run.free, loss_of(run, now), run.id))
        going = []
        for run in staying:
            if not is_enough(room):
                going.append(run)
                room += run.need * run.replicas[host]
        for run in reversed(going):
            if is_enough(room - run.need * run.replicas[host]):
                room -= run.need * run.replicas[host]
            elif run.stage is Stage.UNPROTECTED and now + run.job.notice_s >= booking.starts_at:
                yield run


def _lateness(run: Run, moment: Seconds, now: Seconds) -> Seconds:
    return max(run.gone_by(now) - moment, 0)


def notice_times(booking: Booking, now: Seconds, longest_notice_s: Seconds) -> Iterator[Seconds]:
    """The moments at which a booking needs a decision."""
    yield booking.starts_at
    yield booking.ends_at
    if booking.starts_at - longest_notice_s > now:
        yield booking.starts_at - longest_notice_s
    else:
        for host in booking.loads:
            for run in host.runs.values():
                yield booking.starts_at - run.job.notice_s
