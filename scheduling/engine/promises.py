"""Promised starts. Every protection has a known end, so no promise rests on a guess at anyone's runtime."""

from collections.abc import Iterable

from scheduling.engine import reasons
from scheduling.engine.bookings import Booking
from scheduling.engine.fleet import Host
from scheduling.engine.loads import Load, is_enough, replicas_in
from scheduling.engine.placement import is_kept_out
from scheduling.engine.policy import DAY
from scheduling.engine.records import Reason, Seconds
from scheduling.engine.rights import Ground, Rights
from scheduling.engine.shares import Share
from scheduling.engine.state import Promise, State
from scheduling.engine.victims import Eviction, Price, loss_of
from scheduling.engine.work import Run, Stage, Ticket

_WAIT_WEIGHT = 4
"""A second that the promised job waits, against a second of a victim's work that is lost."""
_LONGEST_DETOUR_S = DAY
"""How far a promise is put off to get past windows."""
_MORE_OPTIONS = 256


class Reservation(Eviction):
    """One try at making room for a job once protections have ended."""

    def __init__(self, rights: Rights) -> None:
        super().__init__(rights)
        state = rights.state
        self._held = {host for hold in state.holds.values() for host in hold.replicas}
        self._buffer = {state.buffer_host: state.buffer_gpus}

    def room(self, host: Host) -> Load:
        return super().room(host) + self._buffer.get(host, 0)

    def slots(self, host: Host, room: Load) -> int:
        shape = self.ticket.shape
        if host.draining or host in shape.barred or host in self._held or is_kept_out(host, self.ticket):
            return 0
        if host.bookings and any(booking.ticket for booking in host.bookings):
            return 0
        return replicas_in(room, shape.need, shape.most_per_node)

    def may_go(self, run: Run) -> bool:
        return run.leave_by is None

    def ground(self, run: Run, taken: dict[Share, int]) -> Ground | None:
        """A job that ends at its limit is simply waited for."""
        return Ground.FREE_CLASS if run.limited else self.rights.ground(run, taken)

    def price(self, run: Run) -> Price:
        loss = 0 if run.limited else loss_of(run, self.now) / min(run.gpus, self.ticket.gpus)
        return max(run.protected_until - self.now, 0), 0, loss

    def total(self, host: Host, prices: list[tuple[Price, Run]]) -> Price:
        wait_s, _, loss = super().total(host, prices)
        starts_at = self.now + int(wait_s)
        if host.bookings:
            wait_s = past_windows(self.ticket, [host], starts_at) - self.now
        return 0, 0, loss + _WAIT_WEIGHT * wait_s * self.ticket.shape.gpus_per_replica


def past_windows(ticket: Ticket, hosts: Iterable[Host], starts_at: Seconds) -> Seconds:
    """The first start from then on at which a job's protection meets no window of someone else's on these nodes."""
    windows = {booking for host in hosts for booking in host.bookings if booking.window and not booking.is_for(ticket)}
    for booking in sorted(windows, key=lambda booking: booking.starts_at):
        if booking.starts_at < starts_at + ticket.span_s and starts_at < booking.ends_at:
            starts_at = booking.ends_at
    return starts_at


def may_plan(state: State, ticket: Ticket, saved_up: bool) -> bool:
    """A project has one promise at a time, and more while it is owed them.

    If none could be made, only a job that has come since is tried again at once.
    """
    if len(state.promises) >= state.policy.max_promises:
        return False
    failed_at = state.planned.get((ticket.project.id, saved_up))
    if failed_at is not None and ticket.job.queued_at <= failed_at and state.now < failed_at + state.policy.review_s:
        return False
    if ticket.project.score < 1 and ticket.project.lacking_gpus >= ticket.gpus:
        return True
    return ticket.project not in [promise.ticket.project for promise in state.promises.values()]


def make_promise(rights: Rights, *, not_before: Seconds) -> bool:
    state, ticket = rights.state, rights.ticket
    reservation = Reservation(rights)
    options = {}
    for host in state.fleet.healthy if _could_ever_take_enough(rights) else ():
        if option := reservation.option(host):
            options[host] = option
            if len(options) >= 2 * ticket.shape.replicas + _MORE_OPTIONS:
                break
    if reservation.settle(options):
        ready_at = reservation.ready_at()
        starts_at = past_windows(ticket, reservation.replicas, ready_at)
        if not_before <= starts_at <= ready_at + _LONGEST_DETOUR_S:
            state.promise(ticket, reservation.replicas, starts_at, starts_at)
            return True
    return False


def _could_ever_take_enough(rights: Rights) -> bool:
    state, ticket = rights.state, rights.ticket
    staying = sum(
        share.protected_gpus + sum(pool.gpus for pool in share.pools.values())
        for share in state.tree.shares.values()
        if not share.children and share is not ticket.project and share not in rights.rivals
    )
    staying += sum(pool.gpus for priority, pool in ticket.project.pools.items() if priority > ticket.job.priority)
    staying -= sum(run.gpus for run in state.limited.values())
    draining = sum(run.gpus for host in state.fleet.draining for run in host.runs.values())
    return bool(rights.window_hosts) or ticket.debug or state.fleet.healthy_gpus - staying + draining >= ticket.gpus


def why_void(state: State, promise: Promise) -> Reason | None:
    """Why a promise can no longer be kept, if it cannot."""
    ticket, booking, now = promise.ticket, promise.booking, state.now
    # Protection counts from the start that a launcher confirms, which is a moment after the one that was planned.
    latest = promise.promised_at + state.policy.overdue_s
    for host, load in booking.loads.items():
        room = host.capacity - load
        for run in host.runs.values():
            if run.stage is Stage.OVERDUE or (run.stage is Stage.PROTECTED and run.gone_by(now) > latest):
                room -= run.need * run.replicas[host]
        if host.draining or host in ticket.shape.barred or not is_enough(room):
            return reasons.lost_capacity(host.name)
    if state.windows and (window := window_across(promise, now)):
        return reasons.promise_meets_window(window)
    return None


def window_across(promise: Promise, now: Seconds) -> Booking | None:
    ticket = promise.ticket
    starts_at = max(promise.booking.starts_at, now)
    for host in promise.replicas:
        for booking in host.bookings:
            overlaps = booking.starts_at < starts_at + ticket.span_s and starts_at < booking.ends_at
            if booking.window and overlaps and not booking.is_for(ticket):
                return booking
    return None


def bring_forward(state: State, promise: Promise) -> bool:
    """When the protected work on a promise's nodes has ended early, clear them now. Returns whether it has."""
    booking, now = promise.booking, state.now
    starts_at = now
    for host, load in booking.loads.items():
        room = host.soon - load
        for run in host.runs.values():
            if run.stage is Stage.UNPROTECTED:
                room += run.need * run.replicas[host]
            if run.stage is Stage.UNPROTECTED or run.stage is Stage.LEAVING:
                starts_at = max(starts_at, run.gone_by(now))
        if not is_enough(room):
            return False
    if starts_at < booking.starts_at and past_windows(promise.ticket, promise.replicas, starts_at) == starts_at:
        booking.starts_at, booking.ends_at = starts_at, starts_at + promise.ticket.span_s
        return True
    return False
