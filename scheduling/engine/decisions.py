"""The decisions of one cycle, each applied to the state as it is taken."""

import math

from scheduling.engine.fleet import Host
from scheduling.engine.records import Decision, JobId, Notice, Reason, Seconds, Start
from scheduling.engine.state import State
from scheduling.engine.work import Run, Ticket


class Decisions:
    def __init__(self, state: State) -> None:
        self.state = state
        self.taken: list[Decision] = []
        self.changed = False
        """Whether something has happened that may give another job a right."""
        self.look_again_at: float = math.inf

    def start(self, ticket: Ticket, replicas: dict[Host, int], reason: Reason) -> None:
        attempt = self.state.start(ticket, replicas)
        self.taken.append(Start(ticket.id, attempt.nodes, attempt.protected_until, reason))
        # Free work changes no right, but beside a booking that is near it can leave too little room for the rest.
        near = self.state.now + self.state.longest_notice_s
        self.changed |= not ticket.free or any(
            each.ticket and each.starts_at <= near for host in replicas for each in host.bookings
        )

    def give_notice(self, run: Run, reason: Reason, for_job: JobId | None = None) -> None:
        leave_by = self.state.now + run.job.notice_s
        self.taken.append(Notice(run.id, leave_by, reason, for_job))
        self.state.give_notice(run, leave_by)
        self.changed = True

    def has_come(self, moment: Seconds) -> bool:
        """If it has not, the engine will ask to decide again then."""
        if self.state.now < moment < self.look_again_at:
            self.look_again_at = moment
        return moment <= self.state.now
