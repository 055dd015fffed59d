"""The holds, promises and windows of a cluster, and what they count for in nodes and scores."""

from dataclasses import dataclass

from scheduling.engine.fairshare.accounts import UsageTree
from scheduling.engine.fairshare.order import People
from scheduling.engine.fleet import Fleet, NodeState
from scheduling.engine.jobs import PendingJob, Placement
from scheduling.engine.records import JobId, Reason, Seconds
from scheduling.engine.reservations.bookings import Booking


@dataclass(slots=True, eq=False)
class Hold:
    """GPUs kept for a job while its victims leave."""

    pending: PendingJob
    placement: Placement
    ready_at: Seconds


@dataclass(slots=True, eq=False)
class Promise:
    pending: PendingJob
    placement: Placement
    promised_at: Seconds
    """The start that was promised. The booking moves earlier if the nodes can be cleared sooner."""
    booking: Booking


class Reservations:
    def __init__(self, fleet: Fleet, accounts: UsageTree, people: People) -> None:
        self._fleet = fleet
        self._accounts = accounts
        self._people = people
        self.holds: dict[JobId, Hold] = {}
        self.promises: dict[JobId, Promise] = {}
        self.windows: list[Booking] = []
        self.voided: dict[JobId, Reason] = {}
        self.needs_recheck = True
        """Whether something has happened that can void a promise or a hold."""

    def hold(self, pending: PendingJob, placement: Placement, ready_at: Seconds) -> None:
        hold = self.holds[pending.id] = Hold(pending, placement, ready_at)
        self._count_hold(hold, 1)

    def promise(self, pending: PendingJob, placement: Placement, promised_at: Seconds, starts_at: Seconds) -> None:
        booking = Booking(starts_at, starts_at + pending.span_s, placement.uses, pending=pending)
        booking.attach()
        self.promises[pending.id] = Promise(pending, placement, promised_at, booking)
        self._pledge(pending, 1)

    def release(self, pending: PendingJob) -> bool:
        """Returns whether the job had a hold or a promise."""
        if hold := self.holds.pop(pending.id, None):
            self._count_hold(hold, -1)
        elif promise := self.promises.pop(pending.id, None):
            promise.booking.detach()
            self._pledge(pending, -1)
        else:
            return False
        return True

    def window_nodes(self, pending: PendingJob, by: Seconds) -> dict[NodeState, Booking]:
        """The nodes of the windows that belong to a job and open by then."""
        own = (booking for booking in self.windows if booking.starts_at <= by and booking.is_for(pending))
        return {node: booking for booking in own for node in booking.booked}

    def _count_hold(self, hold: Hold, sign: int) -> None:
        for node, use in hold.placement.uses.items():
            self._fleet.adjust(node, -sign * use, -sign * use)
        self._pledge(hold.pending, sign, 0 if hold.pending.job.long else hold.pending.protection_s)

    def _pledge(self, pending: PendingJob, sign: int, protection_s: Seconds = 0) -> None:
        """Count a job towards its accounts as if it had started.

        A promised job's protection is left out. It would raise the score for hours, and so make splitting jobs pay.
        """
        gpus = sign * pending.gpus
        self._people.count(pending.job, gpus)
        for account in pending.project.path:
            if pending.free:
                account.free_gpus += gpus
            else:
                account.pledged_gpus += gpus
                account.protection_ends += gpus * protection_s
        self._accounts.rescore(pending.project.path)
