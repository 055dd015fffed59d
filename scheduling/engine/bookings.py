"""GPUs of named nodes that are spoken for from a known time on, by a window or by a promise."""

from dataclasses import dataclass, field

from scheduling.engine.fleet import Host
from scheduling.engine.loads import Load, least
from scheduling.engine.records import JobClass, Seconds, Window, WindowKind
from scheduling.engine.work import Run, Stage, Ticket


@dataclass(slots=True, eq=False)
class Booking:
    starts_at: Seconds
    ends_at: Seconds
    loads: dict[Host, Load] = field(default_factory=dict)
    window: Window | None = None
    ticket: Ticket | None = None
    """The job that was promised these GPUs."""

    @property
    def shared(self) -> bool:
        """Whether others may stay while they are unprotected."""
        return self.window is not None and self.window.kind is WindowKind.SHARED

    def is_for(self, work: Ticket | Run) -> bool:
        if self.window is None:
            return work is self.ticket
        if self.window.kind is WindowKind.MAINTENANCE:
            return False
        if self.window.owner is None:
            return work.job.job_class is JobClass.DEBUG
        return not work.free and any(share.id == self.window.owner for share in work.project.path)

    def binds(self, ticket: Ticket, starts_at: Seconds, now: Seconds) -> bool:
        """Whether a job that starts then has to keep off these GPUs."""
        if starts_at + max(ticket.span_s, 1) <= self.starts_at or (self.window and self.ends_at <= now):
            return False
        return not self.is_for(ticket) and not (ticket.free and self.shared)

    def is_crossed_by(self, run: Run, now: Seconds) -> bool:
        """Whether a run cannot be off these GPUs in time."""
        if self.shared and run.stage is not Stage.PROTECTED:
            return False
        return run.gone_by(now) > self.starts_at and not self.is_for(run)

    def attach(self) -> None:
        for host in self.loads:
            host.bookings.append(self)

    def detach(self) -> None:
        for host in self.loads:
            host.bookings.remove(self)


def held_for_jobs(host: Host) -> Load:
    return host.capacity - host.idle - sum(run.need * run.replicas[host] for run in host.runs.values())


def unbooked_room(host: Host, ticket: Ticket, starts_at: Seconds, now: Seconds) -> Load | None:
    """How much of a node a job may take without breaking a booking. None: no booking stands in its way."""
    binding = [booking for booking in host.bookings if booking.binds(ticket, starts_at, now)]
    if not binding:
        return None
    held = held_for_jobs(host)
    rooms = []
    for booking in binding:
        moment = max(booking.starts_at, now)
        room = host.capacity - held
        for other in binding:
            if other is booking or (other.starts_at <= moment and (other.ticket or moment < other.ends_at)):
                room -= other.loads[host]
        for run in host.runs.values():
            if booking.is_crossed_by(run, now):
                room -= run.need * run.replicas[host]
        rooms.append(room)
    return least(rooms)
