"""The decisions of one cycle, each applied to the state as it is taken."""

import math

from scheduling.engine.fleet import Host
from scheduling.engine.records import Decision, Job, JobId, Notice, Reason, Seconds, Start
from scheduling.engine.state import State
from scheduling.engine.work import Run, Ticket


class Decisions:
    def __init__(self, state: State) -> None:
        self.state = state
        self.taken: list[Decision] = []
        self.changed = False
        """Whether something has happened that may give another job a right."""
        self.look_again_at: float = math.inf
        self._starts: dict[JobId, Start] = {}
        self._taken_back: list[Job] = []
        self._requeued: set[JobId] = set()

    def start(self, ticket: Ticket, replicas: dict[Host, int], reason: Reason) -> None:
        attempt = self.state.start(ticket, replicas)
        self._starts[ticket.id] = Start(ticket.id, attempt.nodes, attempt.protected_until, reason)
        self.taken.append(self._starts[ticket.id])
        # Free work changes no right, but beside a booking that is near it can leave too little room for the rest.
        near = self.state.now + self.state.longest_notice_s
        self.changed |= not ticket.free or any(
            each.ticket and each.starts_at <= near for host in replicas for each in host.bookings
        )

    def give_notice(self, run: Run, reason: Reason, for_job: JobId | None = None) -> None:
        """A job that was started in this very cycle has not run yet, so its start is taken back instead."""
        self.changed = True
        if start := self._starts.pop(run.id, None):
            self.taken.remove(start)
            self.state.remove(run)
            self._taken_back.append(run.job)
        else:
            leave_by = self.state.now + run.job.notice_s
            self.taken.append(Notice(run.id, leave_by, reason, for_job))
            self.state.give_notice(run, leave_by)

    def requeue_taken_back(self, *, is_last_round: bool) -> None:
        """A job whose start was taken back gets one more try in this cycle, and after that waits for the next."""
        for job in [job for job in self._taken_back if is_last_round or job.id not in self._requeued]:
            self._taken_back.remove(job)
            self._requeued.add(job.id)
            self.state.submit(job)

    def has_come(self, moment: Seconds) -> bool:
        """If it has not, the engine will ask to decide again then."""
        if self.state.now < moment < self.look_again_at:
            self.look_again_at = moment
        return moment <= self.state.now
