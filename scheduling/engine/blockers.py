"""The one thing that keeps a waiting job from starting."""

import math
from collections.abc import Iterable
from dataclasses import replace

from scheduling.engine import reasons
from scheduling.engine.bookings import Booking
from scheduling.engine.buffer import buffer_size, keep_a_node_clear
from scheduling.engine.fleet import Host
from scheduling.engine.loads import gpus_in, replicas_in
from scheduling.engine.placement import place, replicas_on
from scheduling.engine.policy import HOUR
from scheduling.engine.reasons import counted, duration, job_name, score_number, standing
from scheduling.engine.records import Account, JobClass, Reason, Seconds
from scheduling.engine.saving import is_saving_up, saved_up_in_s, score_needed
from scheduling.engine.shares import Share, Tree, branches
from scheduling.engine.state import State
from scheduling.engine.work import Shape, Stage, Ticket

Blocker = tuple[Reason, Seconds | None]
"""The reason, and the time before which it will not go away. None: nobody can tell."""
_FOR_LACK_OF_ROOM = {"reserved", "protected", "nobody-to-displace", "saving-up", "behind", "no-idle-gpus", "labels"}


class Blockers:
    def __init__(self, state: State) -> None:
        self.state = state
        self._of_the_nodes: dict[object, Blocker | None] = {}
        self._of_the_windows: dict[object, str] = {}
        protected = [run for run in state.runs.values() if run.stage is Stage.PROTECTED]
        self._protected_gpus = sum(run.gpus for run in protected)
        self._protection_ends_at = min((run.protected_until for run in protected), default=state.now)

    def competes(self, ticket: Ticket) -> bool:
        """Whether a job would take GPUs that came free."""
        return self._of_its_own(ticket) is None

    def of(self, ticket: Ticket, place: int, ahead: Ticket | None) -> Blocker:
        reason, not_before = self._first_in_the_way(ticket, place, ahead)
        if self.state.windows and reason.code in _FOR_LACK_OF_ROOM:
            reason = replace(reason, text=reason.text + self._about_a_window(ticket))
        return reason, not_before

    def _about_a_window(self, ticket: Ticket) -> str:
        """The next window that takes room from a job, or gives it some. Empty if there is none."""
        key, now = (ticket.span_s, ticket.job.job_class, ticket.project), self.state.now
        if key not in self._of_the_windows:
            windows = sorted((each for each in self.state.windows if each.loads), key=lambda each: each.starts_at)
            concern = (
                each
                for each in windows
                if each.binds(ticket, now, now) or (each.starts_at > now and each.is_for(ticket))
            )
            self._of_the_windows[key] = next((_window_words(ticket, each, now) for each in concern), "")
        return self._of_the_windows[key]

    def _first_in_the_way(self, ticket: Ticket, place: int, ahead: Ticket | None) -> Blocker:
        if blocker := self._under_way(ticket) or self._of_its_own(ticket):
            return blocker
        key = ticket.shape, ticket.span_s, ticket.job.job_class, ticket.project if self.state.windows else None
        if key not in self._of_the_nodes:
            self._of_the_nodes[key] = self._in_the_nodes(ticket)
        blocker = self._of_the_nodes[key]
        if (blocker is None or blocker[0].code == "fragmentation") and (saving := self._saving_up(ticket)):
            return saving
        if ahead and (blocker is None or (blocker[0].code == "next-cycle" and place > self.state.fleet.idle_gpus)):
            return _behind(ticket, place, ahead), self.state.now
        return blocker or self._full(ticket)

    def _under_way(self, ticket: Ticket) -> Blocker | None:
        now = self.state.now
        if hold := self.state.holds.get(ticket.id):
            when = f"within {duration(hold.ready_at - now)}" if hold.ready_at > now else "at any moment"
            text = f"{counted(ticket.gpus, 'GPU')} held for it should be free {when}, once other work has left."
            return Reason("victims-leaving", text, {"gpus": ticket.gpus, "ready_at": hold.ready_at}), now
        if promise := self.state.promises.get(ticket.id):
            numbers = {"gpus": ticket.gpus, "idle_gpus": self.state.fleet.idle_gpus, "promised_at": promise.promised_at}
            when = f"it is promised a start within {duration(promise.promised_at - now)}"
            bookings = (booking for host in promise.replicas for booking in host.bookings)
            if window := next((each for each in bookings if each.window and each.ends_at == promise.promised_at), None):
                booked = _booked(ticket, window, now)
                return Reason(booked.code, f"{booked.text[:-1]}; {when}.", {**booked.numbers, **numbers}), now
            if scattered := self._scattered(ticket):
                return Reason("fragmentation", f"{scattered.text[:-1]}; {when}.", {**scattered.numbers, **numbers}), now
            text = f"Its {counted(ticket.gpus, 'GPU')} are reserved while protected work there runs out; {when}."
            return Reason("reserved", text, numbers), now
        return None

    def _of_its_own(self, ticket: Ticket) -> Blocker | None:
        project, queued_at, now = ticket.project, ticket.job.queued_at, self.state.now
        if queued_at > now:
            text = f"It is backing off after a failure, and joins the queue in {duration(queued_at - now)}."
            return Reason("backing-off", text, {"until": queued_at}), queued_at
        if _is_barred(project, ticket.free):
            return reasons.budget_spent(project), None
        if not ticket.free and (cap := project.cap_in_the_way(ticket.gpus)):
            return reasons.at_cap(cap[0], ticket.gpus), None
        return None

    def _in_the_nodes(self, ticket: Ticket) -> Blocker | None:
        state, shape, now = self.state, ticket.shape, self.state.now
        suited = [host for host in state.fleet.healthy if host not in shape.barred]
        room = sum(replicas_in(host.capacity, shape.need, shape.most_per_node) for host in suited)
        if room < shape.replicas:
            text = (
                f"With nodes draining or in use outside Tranche, the rest have room for {room} "
                f"of its {counted(shape.replicas, 'replica')}."
            )
            return Reason("capacity-lost", text, {"replicas": shape.replicas, "room_for_replicas": room}), None
        if place(state, ticket):
            return self._with_room(ticket), now
        idle = [host for host in suited if gpus_in(host.idle) >= shape.gpus_per_replica]
        fits_idle = sum(replicas_in(host.idle, shape.need, shape.most_per_node) for host in idle) >= shape.replicas
        unbooked = sum(replicas_on(host, host.capacity, ticket, now, now) for host in suited) if state.windows else room
        if (fits_idle or unbooked < shape.replicas) and (
            booking := self._binding(ticket, idle if fits_idle else suited)
        ):
            return _booked(ticket, booking, now), booking.ends_at if booking.window else booking.starts_at
        if _room_by_gpus(shape, (gpus_in(host.idle) for host in idle)) >= shape.replicas:
            job = ticket.job
            text = (
                f"Enough GPUs are idle, but their nodes lack the {job.cpu_millis / 1000:g} CPUs "
                f"and {job.memory_mib:,} MiB of memory that a replica needs."
            )
            return Reason("cpu-or-memory", text, {"cpu_millis": job.cpu_millis, "memory_mib": job.memory_mib}), now
        if scattered := self._scattered(ticket):
            return scattered, max(now, self._protection_ends_at)
        if shape.barred and state.fleet.idle_gpus >= shape.gpus:
            text = f"Its labels and tolerations leave it {counted(len(suited), 'node')}, and those are busy."
            return Reason("labels", text, {"nodes": len(suited), "idle_gpus": state.fleet.idle_gpus}), now
        return None

    def _saving_up(self, ticket: Ticket) -> Blocker | None:
        """For a job that needs GPUs which other projects hold within their entitlement."""
        state, project = self.state, ticket.project
        if ticket.free or not is_saving_up(ticket, state.policy.margin):
            return None
        others = (share for share in state.tree.shares.values() if not share.children and share is not project)
        spare = int(state.fleet.healthy_gpus - sum(min(share.held_gpus, share.entitled_gpus) for share in others))
        if ticket.gpus <= spare:
            return None
        needed = score_needed(ticket)
        text = (
            f"It needs {counted(ticket.gpus, 'GPU')}, and others are entitled to all but {spare}. It is promised a "
            f"start once it has been saved up for: {standing(project)}, and must be down to {needed:.0%}."
        )
        numbers = {"gpus": ticket.gpus, "score": score_number(project), "score_needed": round(needed, 4)}
        wait_s = saved_up_in_s(ticket, state.policy.half_life_s)
        return Reason("saving-up", text, numbers), state.now + math.ceil(wait_s) if wait_s < math.inf else None

    def _kept_for_debugging(self, ticket: Ticket) -> Reason | None:
        state, reason = self.state, None
        clear = keep_a_node_clear(state)
        if clear and not place(state, ticket):
            text = f"It would need {clear.name}, which is kept free of protection while people are debugging."
            reason = Reason("debug-buffer", text, {"buffer_gpus": gpus_in(clear.capacity)})
        elif (host := state.buffer_host) and (gpus := max(min(buffer_size(state), gpus_in(host.soon)), 0)):
            state.keep_for_debugging(host, gpus)
            if not place(state, ticket):
                text = f"It would need some of the {counted(gpus, 'GPU')} kept idle while people are debugging."
                reason = Reason("debug-buffer", text, {"buffer_gpus": gpus})
            state.keep_for_debugging(host, 0)
        if clear:
            clear.kept_clear = 0
        return reason

    def _with_room(self, ticket: Ticket) -> Reason:
        state = self.state
        if state.queue_of(ticket) is not state.debug_queue and (kept := self._kept_for_debugging(ticket)):
            return kept
        text = (
            f"There is room for it among {counted(state.fleet.idle_gpus, 'idle GPU')}, so it waits for the next cycle."
        )
        return Reason("next-cycle", text, {"idle_gpus": state.fleet.idle_gpus})

    def _binding(self, ticket: Ticket, hosts: Iterable[Host]) -> Booking | None:
        now = self.state.now
        bookings = [booking for host in hosts for booking in host.bookings if booking.binds(ticket, now, now)]
        return min(bookings, key=lambda booking: (booking.starts_at, reasons.booking_name(booking)), default=None)

    def _scattered(self, ticket: Ticket) -> Reason | None:
        shape = ticket.shape
        if self.state.fleet.idle_gpus < shape.gpus:
            return None
        idle = [gpus_in(host.idle) for host in self.state.fleet.with_idle(1) if host not in shape.barred]
        room = _room_by_gpus(shape, idle)
        if sum(idle) < shape.gpus or room >= shape.replicas:
            return None
        text = (
            f"{sum(idle)} GPUs are idle, but scattered over {len(idle)} nodes, "
            f"and it needs {shape.replicas} x {shape.gpus_per_replica} together."
        )
        return Reason("fragmentation", text, {"idle_gpus": sum(idle), "nodes": len(idle), "room_for_replicas": room})

    def _full(self, ticket: Ticket) -> Blocker:
        state, now = self.state, self.state.now
        idle_gpus = state.fleet.idle_gpus
        need = f"It needs {counted(ticket.gpus, 'GPU')} and {idle_gpus} {'is' if idle_gpus == 1 else 'are'} idle"
        numbers = {"gpus": ticket.gpus, "idle_gpus": idle_gpus, "protected_gpus": self._protected_gpus}
        if ticket.free:
            return Reason("no-idle-gpus", f"{need}; free jobs displace nobody.", numbers), now
        if state.fleet.healthy_gpus - self._protected_gpus < ticket.gpus:
            ends_in = duration(self._protection_ends_at - now)
            text = f"{need}; {self._protected_gpus} are protected, and the first protection ends in {ends_in}."
            return Reason("protected", text, {**numbers, "until": self._protection_ends_at}), self._protection_ends_at
        text = f"{need}; {standing(ticket.project)}, and too little unprotected work ranks clearly behind it."
        return Reason("nobody-to-displace", text, {**numbers, "score": score_number(ticket.project)}), now


def effect_of_budget(project: Account, *, is_free: bool) -> str:
    """What a project's budget does to a job of this kind, by the rules that the cycle goes by. Empty if nothing."""
    share = _share_of(project)
    if _is_barred(share, is_free):
        return "none of its jobs start" if share.stopped else "only its free jobs start"
    if is_free or not share.spent:
        return ""
    if share.yields:
        return "its jobs rank behind those of every project that has some left"
    return "its jobs go on, and overdraw it"


def is_barred_by_budget(project: Account, *, is_free: bool) -> bool:
    return _is_barred(_share_of(project), is_free)


def _share_of(project: Account) -> Share:
    tree = Tree([project], 0, HOUR, 0)
    tree.refresh()
    return tree.shares[project.id]


def _is_barred(project: Share, is_free: bool) -> bool:
    return project.stopped or not (is_free or project.may_be_charged)


def _room_by_gpus(shape: Shape, idle_gpus: Iterable[int]) -> int:
    return sum(min(gpus // shape.gpus_per_replica, shape.most_per_node) for gpus in idle_gpus)


def _booked(ticket: Ticket, booking: Booking, now: Seconds) -> Reason:
    name = reasons.booking_name(booking)
    if booking.starts_at <= now:
        text = f"The GPUs it could use belong to {name}"
        text += f" for another {duration(booking.ends_at - now)}." if booking.window else "."
    else:
        text = (
            f"Its protection and notice of {duration(ticket.span_s)} would run into {name}, "
            f"which is in {duration(booking.starts_at - now)}."
        )
    code = reasons.booked(booking, now).code
    return Reason(code, text, {"starts_at": booking.starts_at, "ends_at": booking.ends_at, "span_s": ticket.span_s})


def _window_words(ticket: Ticket, booking: Booking, now: Seconds) -> str:
    name, gpus = reasons.booking_name(booking), counted(sum(booking.loads.values()), "GPU")
    if booking.is_for(ticket):
        return f" In {duration(booking.starts_at - now)}, {name} opens with {gpus} that go first to work like it."
    if booking.starts_at <= now:
        return f" For another {duration(booking.ends_at - now)}, {name} keeps it off {gpus}."
    return f" It would run into {name}, which takes {gpus} in {duration(booking.starts_at - now)}."


def _behind(ticket: Ticket, place: int, ahead: Ticket) -> Reason:
    numbers: dict[str, int | float | str] = {"jobs_ahead": place - 1, "behind_job": ahead.id}
    if ticket.free != ahead.free:
        why = "free jobs come after all charged work"
    elif ahead.job.job_class is JobClass.DEBUG is not ticket.job.job_class:
        why = "debug jobs go first"
    elif ahead.project is ticket.project:
        higher = ahead.job.priority > ticket.job.priority
        why = (
            f"that one has priority {ahead.job.priority}, and this one {ticket.job.priority}"
            if higher
            else "that one's turn comes first"
        )
    elif ticket.free:
        why = "idle GPUs are shared out in proportion to entitlement"
    elif ticket.project.yields and not ahead.project.yields:
        why = f"{ticket.project.name} has spent its budget"
    else:
        mine, theirs = branches(ticket.project, ahead.project)
        numbers["score"], numbers["behind_score"] = score_number(mine), score_number(theirs)
        why = f"{standing(mine)} and {standing(theirs)}, before the jobs ahead are counted"
    return Reason(
        "behind", f"It is behind {counted(place - 1, 'job')}, last of them {job_name(ahead)}: {why}.", numbers
    )
