"""Walking through a queue. In fair-share order each job starts, preempts, is promised a start, or waits."""

import math
from collections.abc import Iterable
from functools import cached_property

from scheduling.engine import reasons
from scheduling.engine.caps import cap_in_the_way
from scheduling.engine.decisions import Decisions
from scheduling.engine.fairshare.order import by_free_gpus, by_score, in_rank_order
from scheduling.engine.fairshare.saving import is_large, is_saving_up
from scheduling.engine.jobs import PendingJob
from scheduling.engine.placement import Placer, might_less_protection_help
from scheduling.engine.preemption.preemptor import Preemptor
from scheduling.engine.preemption.rules import Cause, Tier
from scheduling.engine.queue import Queue, Selection
from scheduling.engine.records import Seconds
from scheduling.engine.reservations import promises


class QueueWalk:
    """One walk through one queue.

    In every cycle a charged job takes idle GPUs and those of free jobs. It looks for charged victims, and for a
    promise, at each review and while it is new. Waiting counts in whole reviews.
    """

    def __init__(self, decisions: Decisions, placer: Placer, *, is_review: bool) -> None:
        self.decisions = decisions
        self.placer = placer
        self.state = decisions.state
        self.is_review = is_review
        self._new_since = self.state.now - self.state.policy.review_s
        self._refused_gpus: dict[object, int] = {}

    def serve_charged(self, queue: Queue) -> None:
        """A job that is still being saved up for gets idle GPUs only after every other job has had its chance."""
        if self._walk(queue, savers_wait=True):
            self._walk(queue, savers_wait=False)

    def _walk(self, queue: Queue, *, savers_wait: bool) -> bool:
        """Returns whether it has kept idle GPUs from such a job."""
        state, new, has_postponed = self.state, queue.queued_after(self._new_since), False
        waiting = queue.projects if self.is_review else self._charged_jobs_with_a_chance(queue, new)
        for pending, line in in_rank_order(waiting, by_score, state.people, state.now, spent_last=True):
            project = pending.project
            is_capped = bool(project.caps and cap_in_the_way(state, pending))
            if project.spent and not project.may_be_charged:
                line.pass_over(pending)
            elif is_capped or not (replicas := self.placer.place(pending)):
                if not self._claim_gpus(pending):
                    line.pass_over(pending, but_shorter=might_less_protection_help(state, pending))
            elif savers_wait and is_saving_up(pending, state.policy.margin):
                has_postponed = True
                line.pass_over(pending, but_shorter=True)
            else:
                self.decisions.start(pending, replicas, reasons.started(pending))
        return has_postponed

    def serve_free(self, queue: Queue) -> None:
        """At a review, a job that has waited long takes its turn, so that endless free jobs keep nobody out."""
        state = self.state
        waiting = queue.projects if self.is_review else self._free_jobs_with_a_chance(queue)
        for pending, line in in_rank_order(waiting, by_free_gpus, state.people, state.now, spent_last=False):
            if pending.project.stopped:
                line.pass_over(pending)
            elif replicas := self.placer.place(pending):
                self.decisions.start(pending, replicas, reasons.STARTED_FREE)
            elif not (self.is_review and self._preempt(pending, self._preemptor.policy.tiers(pending))):
                line.pass_over(pending)

    def _charged_jobs_with_a_chance(self, queue: Queue, new: Iterable[PendingJob]) -> Selection:
        """Between reviews nothing can happen to the others, so they are not even ranked."""
        room, placer, found = self.state.fleet.without_free_jobs, self.placer, Selection()
        for size, entries in queue.sizes.items():
            if room.could_hold(*size):
                fits_elsewhere = room.could_hold(*size, without=placer.debug_node)
                for (project, shape), lanes in entries.items():
                    if fits_elsewhere or placer.may_use_debug_node(shape):
                        found.setdefault(project, {})[shape] = lanes
        for pending in new:
            found.setdefault(pending.project, {})[pending.shape] = queue.projects[pending.project][pending.shape]
        return found

    def _free_jobs_with_a_chance(self, queue: Queue) -> Selection:
        idle, found = self.state.fleet.idle, Selection()
        for (replicas, gpus), entries in queue.sizes.items():
            spare = idle.total - replicas * gpus
            if spare >= 0 and spare >= self.placer.headroom_for(replicas * gpus) and idle.could_hold(replicas, gpus):
                for (project, shape), lanes in entries.items():
                    found.setdefault(project, {})[shape] = lanes
        return found

    def _claim_gpus(self, pending: PendingJob) -> bool:
        if self.is_review or pending.job.queued_at > self._new_since:
            return self._preempt(pending, self._preemptor.policy.tiers(pending)) or self._promise(pending)
        free_jobs = Tier(Cause.CLASS, self.state.running.free)
        return self.placer.could_fit_without_free_jobs(pending) and self._preempt(pending, [free_jobs])

    def _preempt(self, pending: PendingJob, tiers: Iterable[Tier]) -> bool:
        return self._preemptor.preempt(self.decisions, pending, tiers, self._waited_s(pending))

    def _promise(self, pending: PendingJob) -> bool:
        """Once a job has been refused, only smaller ones of its kind are tried."""
        waited_s, kind = self._waited_s(pending), (pending.project, is_large(pending), pending.shape.barred)
        if pending.gpus >= self._refused_gpus.get(kind, math.inf) or not promises.may_be_promised(
            self.state, pending, waited_s
        ):
            return False
        if not (is_promised := promises.make_promise(self._preemptor, pending, waited_s)):
            self._refused_gpus[kind] = pending.gpus
        return is_promised

    def _waited_s(self, pending: PendingJob) -> Seconds:
        waited_s = self.state.now - pending.job.queued_at
        return waited_s - waited_s % self.state.policy.review_s

    @cached_property
    def _preemptor(self) -> Preemptor:
        return Preemptor(self.placer)
