"""Where a job goes on idle GPUs: best fit, in as few racks as it can."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from scheduling.engine.fleet import NodeState
from scheduling.engine.jobs import PendingJob, Placement, Replicas, Shape, Stage
from scheduling.engine.policy import HOUR
from scheduling.engine.queue import Queue, Selection
from scheduling.engine.records import JobClass, Seconds
from scheduling.engine.reservations.bookings import unbooked_room
from scheduling.engine.resources import Resources, gpus_in, is_enough, reaches, replicas_in
from scheduling.engine.state import State


class Placer:
    """It keeps two things back: headroom from free jobs, and the debug node from other protected jobs."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.has_no_room: dict[Shape, Seconds] = {}
        """The least span for which a shape is known not to fit. Clear it when a preemption makes room."""

    def place(self, pending: PendingJob) -> Placement | None:
        return self.best_fit(pending) if self.has_headroom_for(pending) else None

    def has_headroom_for(self, pending: PendingJob) -> bool:
        return not (pending.free and pending.gpus) or self.state.fleet.idle.total > self.headroom_of(pending)

    def best_fit(self, pending: PendingJob) -> Placement | None:
        state, shape = self.state, pending.shape
        if not state.fleet.idle.could_hold(shape.replicas, shape.gpus_per_replica):
            return None
        if state.reservations.promises and not (pending.free or self.could_fit_without_free_jobs(pending)):
            return None
        return pending.role_by_role(self._best_fit_of_role)

    def _best_fit_of_role(self, pending: PendingJob) -> Replicas | None:
        state, shape, now = self.state, pending.shape, self.state.now
        nodes: Iterable[NodeState] = state.fleet.idle.nodes_with(shape.gpus_per_replica)
        if state.reservations.windows and (own := state.reservations.window_nodes(pending, now)):
            nodes = chain(sorted(own, key=lambda node: node.index), (node for node in nodes if node not in own))
        rooms = ((node, node.idle - pending.beside.get(node, 0)) for node in nodes)
        offers = ((node, count) for node, room in rooms if (count := self.replicas_on(node, room, pending, now)))
        return choose(offers, shape.replicas, state.fleet.has_racks)

    def replicas_on(self, node: NodeState, room: Resources, pending: PendingJob, starts_at: Seconds) -> int:
        """How many of a job's replicas a node takes, given its room."""
        return 0 if self.keeps_off(node, pending) else replicas_on(node, room, pending, starts_at, self.state.now)

    @property
    def headroom(self) -> int:
        """A free job starts only while more GPUs are idle. Its size does not count, or small ones would starve it."""
        policy = self.state.policy
        return min(int(self.state.fleet.healthy_gpus * policy.headroom_share), policy.headroom_gpus)

    def headroom_of(self, pending: PendingJob) -> int:
        """A job that has been preempted often waits for a wider gap, in which it is likely to stay."""
        return int(self.headroom * max(1, pending.job.preemptions / self.state.policy.wary_after))

    def keeps_off(self, node: NodeState, pending: PendingJob) -> bool:
        is_affected = not (pending.free or pending.debug) and node is self.debug_node
        return is_affected and not self.may_use_debug_node(pending.shape)

    def may_use_debug_node(self, shape: Shape) -> bool:
        """A job that is very large, or asks for labels, may have nowhere else to go."""
        fleet, nodes = self.state.fleet, shape.replicas // shape.most_per_node
        return shape.has_labels or 2 * shape.gpus > fleet.healthy_gpus or 2 * nodes > len(fleet.healthy)

    def could_take_free_gpus(self, queue: Queue) -> Selection:
        """The jobs for which there are enough GPUs that are idle or run free jobs, whatever else keeps them off."""
        room = self.state.fleet.without_free_jobs
        elsewhere = {
            size: room.could_hold(*size, without=self.debug_node) for size in queue.sizes if room.could_hold(*size)
        }
        return queue.of_sizes(elsewhere, lambda size, family: elsewhere[size] or self.may_use_debug_node(family))

    def could_fit_without_free_jobs(self, pending: PendingJob) -> bool:
        """False only if preempting every free job would not help."""
        state, shape = self.state, pending.shape
        is_like_any_other = not (state.reservations.windows or pending.id in state.reservations.promises)
        if is_like_any_other and self.has_no_room.get(shape, math.inf) <= pending.span_s:
            return False
        nodes = state.fleet.without_free_jobs.nodes_with(shape.gpus_per_replica)
        fits = reaches((self.replicas_on(node, node.capacity, pending, state.now) for node in nodes), shape.replicas)
        if is_like_any_other and not fits:
            self.has_no_room[shape] = pending.span_s
        return fits

    def is_kept_out(self, pending: PendingJob) -> bool:
        """Whether it would fit where there is no charged work, if nothing were booked."""
        shape = pending.shape
        nodes = self.state.fleet.without_free_jobs.nodes_with(shape.gpus_per_replica)
        rooms = (
            room_without_free_jobs(node)
            for node in nodes
            if not (node in shape.barred or self.keeps_off(node, pending))
        )
        return reaches((replicas_in(room, shape.need, shape.most_per_node) for room in rooms), shape.replicas)

    @cached_property
    def debug_node(self) -> NodeState | None:
        """The last node without protection, or failing that, the last one where only debug jobs are protected."""
        state, policy = self.state, self.state.policy
        if state.debugged_at is None or state.now >= state.debugged_at + policy.debug_memory_s:
            return None
        nodes, protected_on, soon = state.fleet.ordinary_nodes, state.running.protected_on, state.now + HOUR
        clear = (node for node in reversed(nodes) if not protected_on[node.index])
        for node in chain(clear, filter(_has_only_debug_jobs_protected, reversed(nodes))):
            if all(booking.window and booking.starts_at > soon for booking in node.bookings):
                return node if gpus_in(node.capacity) <= state.fleet.healthy_gpus * policy.debug_node_share else None
        return None


def room_without_free_jobs(node: NodeState) -> Resources:
    return node.soon + sum(run.uses[node] for run in node.runs.values() if run.free and not run.leave_by)


def _has_only_debug_jobs_protected(node: NodeState) -> bool:
    protected = (run for run in node.runs.values() if run.stage is Stage.PROTECTED and not run.free)
    return all(run.job.job_class is JobClass.DEBUG for run in protected)


def replicas_on(node: NodeState, room: Resources, pending: PendingJob, starts_at: Seconds, now: Seconds) -> int:
    """How many of a job's replicas fit in a node's room without breaking a booking."""
    shape = pending.shape
    if pending.is_barred_from(node):
        return 0
    count = replicas_in(room, shape.need, shape.most_per_node)
    if count and node.bookings and (unbooked := unbooked_room(node, pending, starts_at, now)) is not None:
        return replicas_in(unbooked - pending.beside.get(node, 0), shape.need, count)
    return count


def breaks_a_booking(state: State, pending: PendingJob, placement: Placement) -> bool:
    rooms = ((unbooked_room(node, pending, state.now, state.now), use) for node, use in placement.uses.items())
    return any(room is not None and not is_enough(room - use) for room, use in rooms)


def choose(offers: Iterator[tuple[NodeState, int]], replicas: int, by_rack: bool) -> Replicas | None:
    """Take the first rack whose offers hold the whole gang, or else the roomiest racks."""
    racks: dict[str, list[tuple[NodeState, int]]] = {}
    room: dict[str, int] = {}
    for node, count in offers:
        if count >= replicas:
            return {node: replicas}
        rack = node.spec.rack if by_rack else ""
        racks.setdefault(rack, []).append((node, count))
        room[rack] = room.get(rack, 0) + count
        if room[rack] >= replicas:
            return _fill(racks[rack], replicas)
    if sum(room.values()) < replicas:
        return None
    return _fill(chain.from_iterable(racks[rack] for rack in sorted(racks, key=lambda rack: -room[rack])), replicas)


def _fill(offers: Iterable[tuple[NodeState, int]], replicas: int) -> Replicas:
    chosen = {}
    for node, count in offers:
        chosen[node] = min(count, replicas)
        replicas -= count
        if replicas <= 0:
            break
    return chosen


def might_less_protection_help(state: State, pending: PendingJob) -> bool:
    """Whether a window or a promise may be all that keeps a job from starting."""
    shape, room, now = pending.shape, state.fleet.without_free_jobs, state.now
    if any(booking.binds(pending, now, now) for booking in state.reservations.windows):
        return True
    if not (state.reservations.promises and room.could_hold(shape.replicas, shape.gpus_per_replica)):
        return False
    return bool(pending.project.caps) or any(node.bookings for node in room.nodes_with(shape.gpus_per_replica))
