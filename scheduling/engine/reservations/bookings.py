"""GPUs of named nodes that are spoken for from a known time on, by a window or by a promise."""

from dataclasses import dataclass, field

from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, RunningJob, Stage
from scheduling.engine.records import JobClass, Seconds, Window, WindowKind
from scheduling.engine.resources import Resources, gpus_in, least


@dataclass(slots=True, eq=False)
class Booking:
    starts_at: Seconds
    ends_at: Seconds
    booked: dict[NodeState, Resources] = field(default_factory=dict)
    window: Window | None = None
    pending: PendingJob | None = None
    """The job that was promised these GPUs."""

    @property
    def shared(self) -> bool:
        """Whether others may stay while they are unprotected."""
        return self.window is not None and self.window.kind is WindowKind.SHARED

    def is_for(self, work: PendingJob | RunningJob) -> bool:
        if self.window is None:
            return self.pending is not None and work.id == self.pending.id
        if self.window.kind is WindowKind.MAINTENANCE:
            return False
        if self.window.owner is None:
            return work.job.job_class is JobClass.DEBUG
        return not work.free and any(account.id == self.window.owner for account in work.project.path)

    def binds(self, pending: PendingJob, starts_at: Seconds, now: Seconds) -> bool:
        """Whether a job that starts then has to keep off these GPUs."""
        if starts_at + max(pending.span_s, 1) <= self.starts_at or (self.window and self.ends_at <= now):
            return False
        return not self.is_for(pending) and not (pending.free and self.shared)

    def is_crossed_by(self, run: RunningJob, now: Seconds) -> bool:
        """Whether a run cannot be off these GPUs in time."""
        if self.shared and run.stage is not Stage.PROTECTED:
            return False
        return run.gone_by(now) > self.starts_at and not self.is_for(run)

    def has_room_for_its_owner_on(self, node: NodeState) -> bool:
        """Whether its owner holds fewer of a node's GPUs than the window has there."""
        owners = (run for run in node.runs.values() if self.is_for(run))
        return sum(gpus_in(run.uses[node]) for run in owners) < self.booked[node]

    def attach(self) -> None:
        for node in self.booked:
            node.bookings.append(self)

    def detach(self) -> None:
        for node in self.booked:
            node.bookings.remove(self)


def held_for_jobs(node: NodeState) -> Resources:
    return node.capacity - node.idle - sum(run.uses[node] for run in node.runs.values())


def unbooked_room(node: NodeState, pending: PendingJob, starts_at: Seconds, now: Seconds) -> Resources | None:
    """How much of a node a job may take without breaking a booking. None: no booking stands in its way."""
    binding = [booking for booking in node.bookings if booking.binds(pending, starts_at, now)]
    if not binding:
        return None
    held = held_for_jobs(node)
    rooms = []
    for booking in binding:
        moment = max(booking.starts_at, now)
        room = node.capacity - held
        for other in binding:
            if other is booking or (other.starts_at <= moment and (other.pending or moment < other.ends_at)):
                room -= other.booked[node]
        for run in node.runs.values():
            if booking.is_crossed_by(run, now):
                room -= run.uses[node]
        rooms.append(room)
    return least(rooms)
