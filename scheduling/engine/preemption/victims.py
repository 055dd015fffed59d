"""Choosing a job's victims: for each replica the node where room is cheapest, and then give back the needless."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush, heapreplace
from typing import NamedTuple

from scheduling.engine.caps import claimed_gpus
from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, Placement, Replicas, RunningJob, Stage
from scheduling.engine.placement import Placer, choose
from scheduling.engine.preemption.candidates import Candidate, CandidateLayer
from scheduling.engine.records import Seconds
from scheduling.engine.resources import Resources, gpus_in, is_enough

Layers = Callable[[PendingJob], Iterable[CandidateLayer]]
"""The candidates for one role of a job, in the order of taking."""


class Option(NamedTuple):
    """The cheapest way to put one more replica on a node."""

    cost: float
    victims: list[Candidate]


class Eviction:
    """One try at making room for a job. It changes nothing: the caller gives the notices."""

    def __init__(self, placer: Placer, pending: PendingJob, *, counts_idle: bool = True) -> None:
        self.placer = placer
        self.state = placer.state
        self.pending = pending
        self.now = self.state.now
        self.victims: dict[RunningJob, Candidate] = {}
        self.placement = Placement((), {})
        self.replicas: Replicas = {}
        """Those of the role that is being placed, for which `pending` stands meanwhile."""
        self._counts_idle = counts_idle
        self._missing = pending.shape.replicas
        self._required: set[RunningJob] = set()
        self._freed: dict[NodeState, Resources] = {}
        self._taken: dict[AccountUsage, int] = {}

    def room(self, node: NodeState) -> Resources:
        room = node.soon + self._freed.get(node, 0) - self.pending.beside.get(node, 0)
        return room if self._counts_idle else room - max(gpus_in(node.soon), 0)

    def slots(self, node: NodeState, room: Resources) -> int:
        return self.placer.replicas_on(node, room, self.pending, self.now + self.state.running.longest_notice_s)

    def may_take(self, candidate: Candidate, also: list[Candidate]) -> bool:
        """Whether it has not been taken yet, and its accounts still have a surplus once the other victims are gone."""
        run = candidate.run
        if run.leave_by is not None or run in self.victims or any(other.run is run for other in also):
            return False
        for account in candidate.tier.floor:
            taken = self._taken.get(account, 0)
            for other in also:
                taken += other.run.gpus if not other.run.free and account in other.run.project.path else 0
            if account.surplus_gpus <= taken:
                return False
        return True

    def cost(self, node: NodeState, victims: list[Candidate]) -> float:
        most = self.pending.gpus
        return sum([each.price * (min(gpus_in(each.run.uses[node]), most) or 1) for each in victims])

    def option(self, node: NodeState, layer: CandidateLayer) -> Option | None:
        need, wanted = self.pending.shape.need, self.replicas.get(node, 0) + 1
        if self.slots(node, need * wanted) < wanted:
            return None
        room = self.room(node) - need * wanted
        chosen: list[Candidate] = []
        candidates = iter(layer.candidates_on(node))
        while not is_enough(room):
            if (candidate := next(candidates, None)) is None:
                return None
            if self.may_take(candidate, chosen):
                chosen.append(candidate)
                room += candidate.run.uses[node]
        for candidate in chosen[-2::-1]:
            if is_enough(rest := room - candidate.run.uses[node]):
                room = rest
                chosen.remove(candidate)
        return Option(self.cost(node, chosen), chosen)

    def claimed_gpus(self, account: AccountUsage) -> int:
        return claimed_gpus(self.state, account, self.pending)

    def make_room_under_caps(self, candidates: list[Candidate]) -> bool:
        """Below each cap that the job would pass, take victims in this order. They go wherever it is placed."""
        for account, cap_gpus in reversed(self.pending.project.caps):
            going = account.leaving_gpus + sum(run.gpus for run in self.victims)
            excess = self.claimed_gpus(account) + self.pending.gpus - going - cap_gpus
            chosen: list[Candidate] = []
            for each in candidates:
                if (
                    excess > 0
                    and not each.run.free
                    and account in each.run.project.path
                    and self.may_take(each, chosen)
                ):
                    chosen.append(each)
                    excess -= each.run.gpus
            if excess > 0:
                return False
            for each in reversed(chosen):
                if excess + each.run.gpus <= 0:
                    excess += each.run.gpus
                else:
                    self._required.add(each.run)
                    self._take(each)
        return True

    def could_fit_with(self, layer: CandidateLayer) -> bool:
        """False only if the job would lack GPUs even with all of these candidates gone."""
        size, room = self.pending.shape.gpus_per_replica, 0
        if not size:
            return True
        soon = (node for node in self.state.fleet.soon.nodes_with(size) if node not in layer.gpus)
        for nodes in (layer.gpus, soon, self._freed):
            for node in nodes:
                room += max(gpus_in(self.room(node)) + layer.gpus.get(node, 0), 0) // size
                if room >= self.pending.shape.replicas:
                    return True
        return False

    def make_room(self, layers_for: Layers, reopened: list[NodeState]) -> bool:
        """Returns whether every replica has a node."""
        whole = self.pending
        placement = whole.role_by_role(lambda role: self._make_room_for(role, layers_for, reopened))
        self.pending, self.placement = whole, placement or self.placement
        return placement is not None

    def _make_room_for(self, role: PendingJob, layers_for: Layers, reopened: list[NodeState]) -> Replicas | None:
        """Use each layer only for what those before it cannot give."""
        self.pending, self.replicas, self._missing = role, {}, role.shape.replicas
        needed_already, used = set(self.victims), []
        self._use_room_that_needs_no_victim()
        for layer in layers_for(role) if self._missing else ():
            used.append(layer)
            self._take_cheapest_nodes(layer, reopened)
            if not self._missing:
                break
        if self._missing and (self.replicas or self.victims):
            for layer in used:
                layer.forget_ranking(self.pending)
        if not self._missing and self.pending.shape.replicas > 1:
            self._give_back(needed_already)
        return None if self._missing else self.replicas

    def _use_room_that_needs_no_victim(self) -> None:
        for nodes in (self._freed, self.state.fleet.soon.nodes_with(self.pending.shape.gpus_per_replica)):
            for node in nodes:
                if node not in self.replicas and (count := self.slots_without_victims(node)):
                    self.replicas[node] = min(count, self._missing)
                    self._missing -= self.replicas[node]
                    if not self._missing:
                        return

    def slots_without_victims(self, node: NodeState) -> int:
        return self.slots(node, self.room(node))

    def _take_cheapest_nodes(self, layer: CandidateLayer, reopened: list[NodeState]) -> None:
        ranking = layer.ranking(self.pending, reopened)
        for node in self._freed:
            heappush(ranking, (0, node.index, node))
        while ranking and self._missing:
            least_cost, index, node = ranking[0]
            if (option := self.option(node, layer)) is None:
                heappop(ranking)
            elif option.cost > least_cost and len(ranking) > 1 and (option.cost, index) > min(ranking[1:3])[:2]:
                heapreplace(ranking, (option.cost, index, node))
            else:
                self.replicas[node] = self.replicas.get(node, 0) + 1
                self._missing -= 1
                for victim in option.victims:
                    self._take(victim)
                    for other in victim.run.uses if self._missing else ():
                        heappush(ranking, (0, other.index, other))

    def _take(self, victim: Candidate) -> None:
        run = victim.run
        self.victims[run] = victim
        for account in () if run.free else run.project.path:
            self._taken[account] = self._taken.get(account, 0) + run.gpus
        for node, use in run.uses.items():
            self._freed[node] = self._freed.get(node, 0) + use

    def _give_back(self, needed: set[RunningJob]) -> None:
        """Spare each victim that the job fits without, the last taken first. Fewer victims can only be fairer."""
        replicas = self.pending.shape.replicas
        slots = {node: self.slots(node, self.room(node)) for node in (*self.replicas, *self._freed)}
        total = sum(slots.values())
        for run in [run for run in reversed(self.victims) if run not in needed]:
            without = {node: self.slots(node, self.room(node) - use) for node, use in run.uses.items()}
            lost = sum(slots[node] - count for node, count in without.items())
            if total - lost >= replicas:
                total -= lost
                slots.update(without)
                del self.victims[run]
                for node, use in run.uses.items():
                    self._freed[node] -= use
        offers = ((node, count) for node, count in slots.items() if count)
        self.replicas = choose(offers, replicas, self.state.fleet.has_racks) or self.replicas

    def ready_at(self) -> Seconds:
        """When the job's nodes and caps will have room for it."""
        moment = max([self.now, *(run.gone_by(self.now) for run in self._required)])
        for account, cap_gpus in () if self.pending.free else self.pending.project.caps:
            if account.leaving_gpus and self.claimed_gpus(account) + self.pending.gpus > cap_gpus:
                below = (run for run in self.state.running.jobs.values() if account in run.project.path)
                moment = max([moment, *(run.gone_by(self.now) for run in below if run.stage is Stage.LEAVING)])
        for node, use in self.placement.uses.items():
            going = [
                (run.gone_by(self.now), run.id, run)
                for run in node.runs.values()
                if run.stage is Stage.LEAVING or run in self.victims
            ]
            room = node.soon + self._freed.get(node, 0) - use
            for gone_by, _, run in sorted(going, reverse=True):
                room -= run.uses[node]
                if not is_enough(room):
                    moment = max(moment, gone_by)
                    break
        return moment
