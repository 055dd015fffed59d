"""Preempting running jobs for the waiting ones of one walk through a queue."""

from collections.abc import Iterable, Iterator
from functools import partial

from scheduling.engine.caps import cap_in_the_way
from scheduling.engine.decisions import Decisions
from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, RunningJob
from scheduling.engine.placement import Placer
from scheduling.engine.preemption.candidates import Candidate, CandidateLayer, is_too_soon_for, worth_preempting
from scheduling.engine.preemption.cost import loss_of, usable_gpus
from scheduling.engine.preemption.notice_reasons import why_preempted
from scheduling.engine.preemption.rules import PreemptionPolicy, Tier
from scheduling.engine.preemption.victims import Eviction
from scheduling.engine.records import Seconds
from scheduling.engine.resources import gpus_in


class Preemptor:
    def __init__(self, placer: Placer) -> None:
        self.placer = placer
        self.state = placer.state
        self.policy = PreemptionPolicy(self.state)
        self._first_layers: dict[object, dict[object, CandidateLayer]] = {}
        self._reopened: list[NodeState] = []

    def preempt(self, decisions: Decisions, pending: PendingJob, tiers: Iterable[Tier], waited_s: Seconds) -> bool:
        """Give notice to a job's victims, and hold their GPUs for it. Returns whether there were enough."""
        eviction = self.find(pending, tiers, waited_s)
        if eviction is None or (pending.free and not eviction.victims):
            return False
        ready_at = eviction.ready_at()
        for run, victim in eviction.victims.items():
            decisions.give_notice(run, why_preempted(run, victim.tier.cause, pending, self.policy), pending.id)
        self.state.hold(pending, eviction.placement, ready_at)
        if not pending.free:
            self.state.meters.run(pending, "hold", pending.gpus, ready_at, has_victims=bool(eviction.victims))
        self.placer.has_no_room.clear()
        self._reopened += [node for run in eviction.victims for node in run.uses if gpus_in(node.soon) > 0]
        return True

    def find(self, pending: PendingJob, tiers: Iterable[Tier], waited_s: Seconds) -> Eviction | None:
        """The victims among these tiers that make room for a job, and its nodes. None if there are too few."""
        tiers = (tier for tier in tiers if tier.group.unprotected and not is_too_soon_for(tier, waited_s))
        # A free job that only the headroom keeps waiting takes its turn from another, and leaves the headroom alone.
        eviction = Eviction(self.placer, pending, counts_idle=not (pending.free and self.placer.best_fit(pending)))
        if pending.project.caps and cap_in_the_way(self.state, pending):
            tiers = iter(listed := list(tiers))
            if not eviction.make_room_under_caps(list(self._charged_in_order(pending, listed, waited_s))):
                return None
        # Each role goes through the tiers afresh. For other jobs they are made only as far as they are needed.
        usable = list(tiers) if pending.shape.roles else tiers

        def layers_for(role: PendingJob) -> Iterator[CandidateLayer]:
            layers = self._layers(role, usable, waited_s, is_shared=not pending.shape.roles)
            return _once_they_could_be_enough(layers, eviction) if role.shape.replicas > 1 else layers

        return eviction if eviction.make_room(layers_for, self._reopened) else None

    def _layers(
        self, pending: PendingJob, tiers: Iterable[Tier], waited_s: Seconds, *, is_shared: bool
    ) -> Iterator[CandidateLayer]:
        state, pricing = self.state, partial(_priced, self.state.now, pending.gpus)
        project = pending.project if state.reservations.windows else None
        terms = pending.shape, project, pending.id if pending.free else None
        below, known = None, self._first_layers.setdefault(terms, {}) if is_shared else {}
        for tier in tiers:
            key = tier, waited_s if tier.patience else None
            if (layer := known.get(key)) is None:
                if not (worth := worth_preempting(state, pending, tier, tier.group.unprotected.values(), waited_s)):
                    continue
                layer = known[key] = CandidateLayer(below, [(run, tier) for run in worth], pricing)
            yield layer
            below, known = layer, layer.above

    def _charged_in_order(self, pending: PendingJob, tiers: list[Tier], waited_s: Seconds) -> Iterator[Candidate]:
        for tier in (tier for tier in tiers if tier.group is not self.state.running.free):
            worth = worth_preempting(self.state, pending, tier, tier.group.unprotected.values(), waited_s)
            yield from sorted(_priced(self.state.now, pending.gpus, run, tier) for run in worth)


def _once_they_could_be_enough(layers: Iterator[CandidateLayer], eviction: Eviction) -> Iterator[CandidateLayer]:
    """Most gangs that look for victims find too few, which a count shows sooner than a search."""
    held_back = []
    for layer in layers:
        held_back.append(layer)
        if layer.could_be_enough is None:
            layer.could_be_enough = eviction.could_fit_with(layer)
        if layer.could_be_enough:
            yield from held_back
            yield from layers


def _priced(now: Seconds, gpus: int, run: RunningJob, tier: Tier) -> Candidate:
    return Candidate(0, loss_of(run, now) / usable_gpus(run, gpus), run.id, run, tier)
