"""One decision cycle: the policy, step by step."""

from scheduling.engine import promises, reasons, windows
from scheduling.engine.buffer import choose_buffer, keep_a_node_clear
from scheduling.engine.decisions import Decisions
from scheduling.engine.fleet import Host
from scheduling.engine.loads import is_enough
from scheduling.engine.placement import place, replicas_on
from scheduling.engine.queue import Queue, by_free_gpus, in_rank_order
from scheduling.engine.records import Notice
from scheduling.engine.rights import Rights, is_outranked
from scheduling.engine.serving import Round
from scheduling.engine.state import State
from scheduling.engine.victims import cheapest_first
from scheduling.engine.work import Hold, Stage, Ticket, unprotected_in

_SPARE_ROUNDS = 100


class EndlessCycle(Exception):
    """The policy keeps changing its mind."""


class Cycle:
    def __init__(self, state: State) -> None:
        self.state = state
        self.now = state.now
        self.decisions = Decisions(state)

    def run(self) -> Decisions:
        """A start moves scores, which can give another job a right, so go round until nothing more happens."""
        decisions, is_served = self.decisions, False
        for _ in range(_SPARE_ROUNDS + 2 * (len(self.state.tickets) + len(self.state.runs))):
            decisions.changed = take_back_what_cannot_be_kept(self.state)
            self.end_jobs_at_their_limit()
            self.vacate_draining_nodes()
            self.enforce_caps_and_spent_budgets()
            self.start_jobs_whose_victims_have_left()
            self.honour_promises_and_windows()
            self.serve(self.state.debug_queue)
            self.keep_gpus_idle_for_debugging()
            clear = keep_a_node_clear(self.state)
            self.start_early_where_room_turned_up(if_outranked=False)
            if decisions.changed:
                is_served = False
            elif not is_served:
                is_served = self.serve(self.state.charged_queue)
            if not decisions.changed:
                self.start_early_where_room_turned_up(if_outranked=True)
                if not decisions.changed:
                    self.fill_with_free_jobs()
                    self.give_free_jobs_their_turn()
                is_served = False
            self.state.keep_for_debugging(self.state.buffer_host, 0)
            if clear:
                clear.kept_clear = 0
            decisions.requeue_taken_back(is_last_round=not decisions.changed)
            if not decisions.changed:
                return decisions
        raise EndlessCycle

    def end_jobs_at_their_limit(self) -> None:
        for job in sorted(job for job, run in self.state.limited.items() if run.warn_at <= self.now):
            run = self.state.runs[job]
            leave_by = max(run.protected_until, self.now)
            self.decisions.taken.append(Notice(job, leave_by, reasons.reached_limit(run), final=True))
            self.state.give_notice(run, leave_by)
            self.state.tree.rescore(run.project.path)

    def vacate_draining_nodes(self) -> None:
        for host in self.state.fleet.draining:
            for _, run in sorted(host.runs.items()):
                if run.stage is Stage.UNPROTECTED:
                    self.decisions.give_notice(run, reasons.drained(host.name))

    def enforce_caps_and_spent_budgets(self) -> None:
        state = self.state
        for project in state.tree.spent:
            if not project.may_be_charged:
                free = [run for run in state.free_pool.runs.values() if project.stopped and run.project is project]
                for run in cheapest_first([*free, *unprotected_in(project)], self.now):
                    self.decisions.give_notice(run, reasons.budget_spent(project))
        for share, cap_gpus in state.tree.capped:
            if share.held_gpus - share.leaving_gpus > cap_gpus:
                for run in cheapest_first(unprotected_in(share), self.now):
                    if share.held_gpus - share.leaving_gpus > cap_gpus:
                        self.decisions.give_notice(run, reasons.at_cap(share, 0))

    def start_jobs_whose_victims_have_left(self) -> None:
        """Idle GPUs go to the holds that are due first."""
        if not self.state.holds:
            return
        holds = sorted(self.state.holds.values(), key=lambda hold: (hold.ready_at, hold.ticket.id))
        held_for_later: dict[Host, int] = {}
        for hold in holds:
            for host, replicas in hold.replicas.items():
                held_for_later[host] = held_for_later.get(host, 0) + replicas * hold.ticket.shape.need
        for hold in holds:
            ticket, ready = hold.ticket, True
            for host, replicas in hold.replicas.items():
                held_for_later[host] -= replicas * ticket.shape.need
                ready = ready and is_enough(host.idle + held_for_later[host])
            if ready and _within_caps_now(ticket):
                self._start_on_hold(hold)

    def _start_on_hold(self, hold: Hold) -> None:
        """Victims that left late can have pushed the job's protection across a booking."""
        ticket, now = hold.ticket, self.now
        booked = [(host, count) for host, count in hold.replicas.items() if host.bookings]
        if booked:
            self.state.requeue(ticket)
            self.decisions.changed = True
        if all(replicas_on(host, count * ticket.shape.need, ticket, now, now) == count for host, count in booked):
            self.decisions.start(ticket, hold.replicas, reasons.STARTED_ON_HOLD)

    def honour_promises_and_windows(self) -> None:
        state, now = self.state, self.now
        for promise in sorted(state.promises.values(), key=lambda promise: (promise.promised_at, promise.ticket.id)):
            ticket = promise.ticket
            if all(replicas_on(host, host.idle, ticket, now, now) >= n for host, n in promise.replicas.items()):
                self.decisions.start(ticket, promise.replicas, reasons.started_as_promised(promise.promised_at, now))
            else:
                self.decisions.changed |= promises.bring_forward(state, promise)
        for booking in (*state.windows, *(promise.booking for _, promise in sorted(state.promises.items()))):
            if not booking.shared and booking.starts_at - state.longest_notice_s <= now:
                for run in windows.due_to_leave(booking, now):
                    gains = booking.ticket.id if booking.ticket else None
                    self.decisions.give_notice(run, reasons.booked(booking, now), gains)

    def serve(self, queue: Queue) -> bool:
        """Returns whether serving it again would be of no use."""
        return not (queue.projects and Round(self.decisions).serve(queue))

    def keep_gpus_idle_for_debugging(self) -> None:
        host, gpus, victims = choose_buffer(self.state)
        for run in victims:
            self.decisions.give_notice(run, reasons.kept_for_debugging(gpus))
        self.decisions.changed |= host is not self.state.buffer_host
        self.state.keep_for_debugging(host, gpus)

    def start_early_where_room_turned_up(self, *, if_outranked: bool) -> None:
        """A promise is for its own nodes. Any other GPUs are offered to better-ranked projects first."""
        state = self.state
        if not state.fleet.idle_gpus:
            return
        for _, hold in sorted(state.holds.items()):
            ticket = hold.ticket
            if (if_outranked or not ticket.free) and _within_caps_now(ticket) and (replicas := place(state, ticket)):
                self.decisions.start(ticket, replicas, reasons.started(ticket))
                self.decisions.changed = True
        for _, promise in sorted(state.promises.items()):
            ticket = promise.ticket
            if (replicas := place(state, ticket)) and (if_outranked or not is_outranked(state, ticket.project)):
                self.decisions.start(ticket, replicas, reasons.started_as_promised(promise.promised_at, self.now))

    def fill_with_free_jobs(self) -> None:
        state = self.state
        if not state.fleet.idle_gpus:
            return
        for ticket, line in in_rank_order(state.tree.top, state.free_queue, by_free_gpus, state.turns, self.now):
            if not ticket.project.stopped and (replicas := place(state, ticket)):
                self.decisions.start(ticket, replicas, reasons.STARTED_FREE)
                if not state.fleet.idle_gpus:
                    return
            else:
                line.passed_over.add(ticket.shape)

    def give_free_jobs_their_turn(self) -> None:
        """Otherwise a few endless free jobs would keep all the others waiting for ever."""
        state, policy = self.state, self.state.policy
        if not (
            policy.takes_turns and state.free_pool.gpus and self.now >= state.free_turns_at + policy.free_slice_s // 2
        ):
            return
        state.free_turns_at, since = self.now, self.now - policy.free_turn_after_s
        due = [ticket for lane in state.free_queue.lanes() for ticket in lane if ticket.job.queued_at <= since]
        turns, failed = Round(self.decisions), set()
        for ticket in sorted(due, key=lambda ticket: (ticket.job.queued_at, ticket.id)):
            key = ticket.project, ticket.shape
            if key not in failed and (ticket.project.stopped or not turns.make_room(Rights(state, ticket, {}))):
                failed.add(key)


def take_back_what_cannot_be_kept(state: State) -> bool:
    """Returns whether any job has lost its hold or its promise."""
    if not (state.shaken or state.windows or state.tree.spent or state.tree.capped):
        return False
    state.shaken, claims = False, len(state.holds) + len(state.promises)
    windows.close_ended_windows(state)
    for _, promise in sorted(state.promises.items()):
        if reason := promises.why_void(state, promise):
            state.void(promise, reason)
    for _, hold in sorted(state.holds.items(), reverse=True):
        ticket, project = hold.ticket, hold.ticket.project
        lost = any(host.draining or host in ticket.shape.barred or not is_enough(host.soon) for host in hold.replicas)
        barred = not ticket.free and (not project.may_be_charged or project.cap_in_the_way(0, once_left=True))
        if lost or barred or project.stopped:
            state.requeue(ticket)
    return len(state.holds) + len(state.promises) < claims


def _within_caps_now(ticket: Ticket) -> bool:
    return ticket.free or all(share.held_gpus + ticket.gpus <= cap_gpus for share, cap_gpus in ticket.project.caps)
