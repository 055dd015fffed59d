"""The jobs that a waiting job may preempt by now, filed by node."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappush
from typing import NamedTuple

from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, RunningJob
from scheduling.engine.preemption.cost import UNSAVED_S, standard_loss, usable_gpus
from scheduling.engine.preemption.rules import Cause, Tier
from scheduling.engine.records import Seconds
from scheduling.engine.resources import gpus_in
from scheduling.engine.state import State


class Candidate(NamedTuple):
    """They sort in the order of taking."""

    wait_s: Seconds
    """Until its protection ends."""
    price: float
    """Its loss, for each of its GPUs that the waiting job can use."""
    id: int
    run: RunningJob
    tier: Tier


Pricing = Callable[[RunningJob, Tier], Candidate]
Ranking = list[tuple[float, int, NodeState]]
"""A heap of nodes. Each has a cost that making room there cannot be below."""


def is_too_soon_for(tier: Tier, waited_s: Seconds) -> bool:
    """Whether no victim at all could be worth it yet."""
    return waited_s < tier.patience * UNSAVED_S


def wait_needed_s(run: RunningJob, tier: Tier, gpus: int) -> float:
    """The ski-rental rule: wait until the waiting has cost what the preemption would, times the tier's patience."""
    return tier.patience * standard_loss(run) / usable_gpus(run, gpus)


def worth_preempting(
    state: State, pending: PendingJob, tier: Tier, runs: Iterable[RunningJob], waited_s: Seconds
) -> list[RunningJob]:
    """The victim must have run for as long as the job must wait, so that every stay is worth its cost."""
    now = state.now
    if tier.patience:
        runs = [
            run
            for run in runs
            if (needed_s := wait_needed_s(run, tier, pending.gpus)) <= waited_s
            and (run.protected_until > now or needed_s <= now - run.started_at)
        ]
    if tier.cause is Cause.TURN:
        runs = [run for run in runs if run.free or run.job.resumable]
    if state.reservations.windows:
        runs = [run for run in runs if not _is_in_its_window(run, pending, now)]
    return list(runs)


def _is_in_its_window(run: RunningJob, pending: PendingJob, now: Seconds) -> bool:
    bookings = (booking for node in run.uses for booking in node.bookings)
    return any(each.starts_at <= now and each.is_for(run) and not each.is_for(pending) for each in bookings)


class CandidateLayer:
    """Some candidates, on top of all those that are taken before them.

    Waiting jobs on the same terms share their layers, so a thousand like jobs cost one pass through the victims.
    """

    def __init__(
        self,
        below: "CandidateLayer | None",
        runs: Iterable[tuple[RunningJob, Tier]],
        pricing: Pricing,
        more_nodes: Iterable[NodeState] = (),
    ) -> None:
        self._below = below
        self._pricing = pricing
        self._own: dict[NodeState, list[tuple[RunningJob, Tier]]] = {}
        self._sorted: dict[NodeState, list[Candidate]] = {}
        self._first_ranking: Ranking | None = None
        self._rankings: dict[Seconds, tuple[Ranking, int]] = {}
        self.gpus: dict[NodeState, int] = below.gpus.copy() if below else {}
        """What its candidates and those below hold on each node."""
        self.could_be_enough: bool | None = None
        """For a gang of the shape that it was made for, counted once."""
        self.above: dict[object, CandidateLayer] = {}
        own, gpus = self._own, self.gpus
        for entry in runs:
            run = entry[0]
            for node, use in run.uses.items():
                gpus[node] = gpus.get(node, 0) + gpus_in(use)
                if node in own:
                    own[node].append(entry)
                else:
                    own[node] = [entry]
        for node in more_nodes:
            own.setdefault(node, [])
            gpus.setdefault(node, 0)

    def candidates_on(self, node: NodeState) -> list[Candidate]:
        if (found := self._sorted.get(node)) is None:
            found = sorted([self._pricing(run, tier) for run, tier in self._own.get(node, ())])
            found = self._sorted[node] = self._below.candidates_on(node) + found if self._below else found
        return found

    def ranking(self, pending: PendingJob, reopened: list[NodeState]) -> Ranking:
        """Jobs of one span share a heap, since a booking keeps them all off the same nodes.

        `reopened` lists the nodes on which earlier preemptions have left GPUs over, which makes them cheaper.
        """
        if self._first_ranking is None:
            self._first_ranking = sorted(self._bounds(pending.shape.gpus_per_replica))
        ranking, seen = self._rankings.get(pending.span_s) or (self._first_ranking.copy(), 0)
        for node in reopened[seen:]:
            if node in self._own:
                heappush(ranking, (0, node.index, node))
        self._rankings[pending.span_s] = ranking, len(reopened)
        return ranking

    def forget_ranking(self, pending: PendingJob) -> None:
        del self._rankings[pending.span_s]

    def _bounds(self, gpus_per_replica: int) -> Iterator[tuple[float, int, NodeState]]:
        for node in self._own:
            if (lacking := gpus_per_replica - gpus_in(node.soon)) <= self.gpus[node]:
                least_price = min([candidate.price for candidate in self.candidates_on(node)], default=0)
                yield least_price * max(lacking, 0), node.index, node
