"""Serving a queue. In fair-share order each job starts, has room made for it, is promised a start, or waits."""

import math
from collections.abc import Mapping

from scheduling.engine import promises, reasons
from scheduling.engine.decisions import Decisions
from scheduling.engine.notices import why_displaced
from scheduling.engine.placement import fits_but_for_bookings, place
from scheduling.engine.policy import HOUR, NODE_GPUS
from scheduling.engine.queue import Queue, by_score, in_rank_order
from scheduling.engine.rights import Rights, Rival, everyone, rivals_of
from scheduling.engine.saving import is_neglected, is_saving_up, mean_score, saved_up_in_s, score_needed
from scheduling.engine.search import MORE_OPTIONS, Ranking, Search
from scheduling.engine.shares import Share
from scheduling.engine.victims import Eviction, cheapest_first
from scheduling.engine.work import Run, Ticket, unprotected_in

_FEW_DECISIONS = 8
_MANY_DECISIONS = 200
"""Once a cycle has taken this many, so much is moving that comparing nodes gains little."""
_PLANNED_AHEAD_S = 8 * HOUR
"""A job that will have been saved up for within this time may be promised a start that is no sooner."""


class Round:
    """What it learns about rivals and victims is kept until it ends, so that like jobs share one search."""

    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.state = decisions.state
        self.now = self.state.now
        self._rivals: dict[tuple[Share, bool], dict[Share, Rival]] = {}
        self._searches: dict[tuple[object, ...], Search] = {}
        self._ranking: Ranking = {}
        self._unserved: list[Ticket] = []
        self._owing: set[Share] = set()
        self._anyone_waits = self._is_outdated = False

    def serve(self, queue: Queue) -> bool:
        """Returns whether a job may have been left waiting for a reason that has changed since.

        A job that is still being saved up for gets idle GPUs only after every other job has had its chance.
        """
        if self._walk(queue, savers_wait=True):
            self._walk(queue, savers_wait=False)
        return self._is_outdated

    def _walk(self, queue: Queue, *, savers_wait: bool) -> bool:
        """Returns whether a saver has been left waiting for idle GPUs."""
        state, margin, put_off = self.state, self.state.policy.margin, False
        for ticket, line in in_rank_order(state.tree.top, queue, by_score, state.turns, self.now):
            project, shape = ticket.project, ticket.shape
            if project.spent and not project.may_be_charged:
                line.passed_over.add(shape)
                continue
            capped = bool(project.caps and project.cap_in_the_way(ticket.gpus))
            saving = ticket.gpus > project.entitled_gpus and not capped and is_saving_up(ticket, margin)
            replicas = None if capped else place(state, ticket)
            if replicas and saving and savers_wait:
                put_off = True
            elif replicas:
                self.decisions.start(ticket, replicas, reasons.started(ticket))
                self._note_success()
                continue
            elif self._claim(ticket, capped=capped, is_retry=shape in line.too_long):
                self._note_success()
                continue
            self._anyone_waits = True
            if queue.has_shorter_than(ticket) and (saving or (not capped and fits_but_for_bookings(state, ticket))):
                line.too_long[shape] = ticket.span_s
            else:
                line.passed_over.add(shape)
        return put_off

    def _claim(self, ticket: Ticket, *, capped: bool, is_retry: bool) -> bool:
        """A retry is a job like one that has failed but for less protection, which gives only a saver more rights."""
        may_search = (not is_retry or mean_score(ticket) < math.inf) and not self._has_just_failed(ticket)
        if may_search and self.make_room(self._rights(ticket)):
            return True
        if not capped:
            if ticket.gpus > 1 and self._promise(ticket):
                return True
            self._unserved.append(ticket)
        return False

    def _has_just_failed(self, ticket: Ticket) -> bool:
        failed_at = self.state.searched.get(ticket.id)
        return failed_at is not None and self.now < failed_at + self.state.policy.review_s

    def _is_owing(self, ticket: Ticket) -> bool:
        """Whether a job that has been left waiting has a right to GPUs of this one's project."""
        while self._unserved:
            self._owing.update(self._rights(self._unserved.pop()).rivals)
        return ticket.project in self._owing and ticket.project.lacking_gpus < ticket.gpus

    def _note_success(self) -> None:
        """Scores have moved. While only a few jobs have been served, starting afresh is cheaper than a second round."""
        if self._anyone_waits or len(self.decisions.taken) > _FEW_DECISIONS:
            self._is_outdated = True
        else:
            self._rivals.clear()
            self._searches.clear()
            self._ranking.clear()

    def _rights(self, ticket: Ticket) -> Rights:
        state, project = self.state, ticket.project
        if ticket.debug:
            return Rights(state, ticket, everyone(state, project))
        mean = mean_score(ticket)
        if is_neglected(ticket) and self.decisions.has_come(ticket.job.queued_at + state.policy.first_turn_after_s):
            # Its sibling's use keeps its branch last in rank, and that sibling's work is protected.
            mean = project.score
        saves = mean < math.inf
        rivals = self._rivals.get((project, saves))
        if rivals is None:
            rivals = self._rivals[project, saves] = rivals_of(state, project, with_surplus=not saves)
        return Rights(state, ticket, rivals, turn_gpus=self._turn_gpus(ticket), mean_score=mean)

    def _turn_gpus(self, ticket: Ticket) -> float:
        """The size from which its project's runs of equal priority must give a job its turn by now."""
        policy, has_come, since = self.state.policy, self.decisions.has_come, ticket.job.queued_at
        if not policy.takes_turns:
            return math.inf
        is_new = since == ticket.job.submitted_at
        if has_come(since + (policy.single_turn_after_s if is_new and ticket.gpus == 1 else policy.turn_after_s)):
            return ticket.gpus
        return 2 * ticket.gpus if is_new and has_come(since + policy.first_turn_after_s) else math.inf

    def make_room(self, rights: Rights) -> bool:
        """Give notice to the job's victims, and hold their GPUs for it."""
        state, ticket = self.state, rights.ticket
        project, shape = ticket.project, ticket.shape
        search = self._search_for(rights)
        if search is None:
            if shape.replicas > 1:
                state.searched[ticket.id] = self.now
            return False
        required = _over_the_cap(rights) if project.caps and not ticket.free else []
        if required is None:
            return False
        eviction = Eviction(rights, required)
        if not search.evict(eviction, MORE_OPTIONS if len(self.decisions.taken) < _MANY_DECISIONS else 1):
            if shape.replicas > 1 or ticket.gpus >= NODE_GPUS:
                state.searched[ticket.id] = self.now
            return False
        ready_at = eviction.ready_at()
        for run, ground in eviction.victims.items():
            self.decisions.give_notice(run, why_displaced(run, ground, rights), ticket.id)
            if not run.free and -run.gpus < run.project.surplus_gpus <= 0:
                self._searches.clear()  # They count on what it had to spare.
        state.hold(ticket, eviction.replicas, ready_at)
        self.decisions.changed = True
        return True

    def _search_for(self, rights: Rights) -> Search | None:
        """None if the work that the job may look at could not make room for it. Jobs with the same rights share one."""
        fleet, ticket = self.state.fleet, rights.ticket
        shape = ticket.shape
        terms = ticket.project, shape, rights.turn_gpus, ticket.job.priority, ticket.protection_s
        if search := self._searches.get(terms):
            return search
        pools = tuple(rights.pools())
        reach = ticket.project, shape, rights.turn_gpus, ticket.job.priority, rights.mean_score, pools
        search = self._searches.get(reach)
        if search is None:
            room = fleet.soon.packed()
            for pool in pools:
                room += pool.tally.packed()
            if not rights.window_hosts and not fleet.could_hold(room, shape.replicas, shape.gpus_per_replica):
                return None
            search = self._searches[reach] = Search(rights, self._ranking, fleet.unpacked(room))
        self._searches[terms] = search
        return search

    def _promise(self, ticket: Ticket) -> bool:
        state, policy = self.state, self.state.policy
        at_once = ticket.shape.replicas > 1 or (ticket.project.is_owed and ticket.gpus >= NODE_GPUS)
        if not at_once and not self.decisions.has_come(ticket.job.queued_at + policy.promise_after_s):
            return False
        saves = not ticket.debug and mean_score(ticket) < math.inf
        saved_in_s = saved_up_in_s(ticket, policy.half_life_s) if saves else math.inf
        nearly_saved = saved_in_s <= _PLANNED_AHEAD_S
        if not promises.may_plan(state, ticket, nearly_saved):
            return False
        rights, made = self._rights(ticket), False
        if nearly_saved:
            made = self._promise_as_saved_up(rights, rights.rivals, saved_in_s)
            if not made and min(ticket.project.score, score_needed(ticket)) < 1 - policy.margin:
                # It is clearly owed, and a few small jobs of better-ranked projects must not keep it out for ever.
                made = self._promise_as_saved_up(rights, everyone(state, ticket.project), saved_in_s)
        if not made and saved_in_s > 0 and not self._is_owing(ticket):
            made = promises.make_promise(rights, not_before=self.now)
        if not made:
            state.planned[ticket.project.id, nearly_saved] = self.now
        self.decisions.changed |= made
        return made

    def _promise_as_saved_up(self, rights: Rights, rivals: Mapping[Share, Rival], saved_in_s: float) -> bool:
        saved = Rights(self.state, rights.ticket, rivals, turn_gpus=rights.turn_gpus, mean_score=0)
        return promises.make_promise(saved, not_before=self.now + int(saved_in_s))


def _over_the_cap(rights: Rights) -> list[Run] | None:
    """The project's own runs that must go for the job to stay within every cap. None: there are not enough."""
    ticket = rights.ticket
    _, excess = ticket.project.cap_in_the_way(ticket.gpus, once_left=True) or (None, 0)
    going = []
    for run in cheapest_first(unprotected_in(ticket.project), rights.state.now) if excess else ():
        if excess > 0 and rights.ground(run, {}):
            going.append(run)
            excess -= run.gpus
    for run in going[::-1]:
        if excess + run.gpus <= 0:
            going.remove(run)
            excess += run.gpus
    return going if excess <= 0 else None
