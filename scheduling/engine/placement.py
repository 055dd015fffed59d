"""Where a job goes on idle GPUs: best fit, in as few racks as it can."""

from collections.abc import Iterable, Iterator
from itertools import chain

from scheduling.engine.bookings import unbooked_room
from scheduling.engine.fleet import Host
from scheduling.engine.loads import Load, replicas_in
from scheduling.engine.records import Seconds
from scheduling.engine.state import State
from scheduling.engine.work import Ticket


def replicas_on(host: Host, room: Load, ticket: Ticket, starts_at: Seconds, now: Seconds) -> int:
    """How many of a job's replicas a node takes, given its room."""
    shape = ticket.shape
    if host.draining or host in shape.barred or (host.kept_clear and is_kept_out(host, ticket)):
        return 0
    count = replicas_in(room, shape.need, shape.most_per_node)
    if count and host.bookings and (unbooked := unbooked_room(host, ticket, starts_at, now)) is not None:
        return replicas_in(unbooked, shape.need, count)
    return count


def is_kept_out(host: Host, ticket: Ticket) -> bool:
    """A job that is very large, or asks for labels, may have nowhere else to go."""
    return not ticket.free and ticket.gpus <= host.kept_clear and not ticket.job.labels


def place(state: State, ticket: Ticket) -> dict[Host, int] | None:
    fleet, shape, now = state.fleet, ticket.shape, state.now
    if fleet.idle_gpus < shape.gpus:
        return None
    hosts: Iterable[Host] = fleet.with_idle(shape.gpus_per_replica)
    if state.windows and (own := state.window_hosts(ticket, now)):
        hosts = chain(sorted(own, key=lambda host: host.index), (host for host in hosts if host not in own))
    offers = ((host, count) for host in hosts if (count := replicas_on(host, host.idle, ticket, now, now)))
    return choose(offers, shape.replicas, fleet.has_racks)


def choose(offers: Iterator[tuple[Host, int]], replicas: int, by_rack: bool) -> dict[Host, int] | None:
    """Take the first rack whose offers hold the whole gang, or else the roomiest racks."""
    racks: dict[str, list[tuple[Host, int]]] = {}
    room: dict[str, int] = {}
    for host, count in offers:
        if count >= replicas:
            return {host: replicas}
        rack = host.node.rack if by_rack else ""
        racks.setdefault(rack, []).append((host, count))
        room[rack] = room.get(rack, 0) + count
        if room[rack] >= replicas:
            return _fill(racks[rack], replicas)
    if sum(room.values()) < replicas:
        return None
    return _fill(chain.from_iterable(racks[rack] for rack in sorted(racks, key=lambda rack: -room[rack])), replicas)


def _fill(offers: Iterable[tuple[Host, int]], replicas: int) -> dict[Host, int]:
    chosen = {}
    for host, count in offers:
        chosen[host] = min(count, replicas)
        replicas -= count
        if replicas <= 0:
            break
    return chosen


def fits_but_for_bookings(state: State, ticket: Ticket) -> bool:
    """Whether idle GPUs would do if none were booked, so that a job with less protection may still get them."""
    shape = ticket.shape
    if state.fleet.idle_gpus < shape.gpus:
        return False
    hosts = (host for host in state.fleet.with_idle(shape.gpus_per_replica) if host not in shape.barred)
    return sum(replicas_in(host.idle, shape.need, shape.most_per_node) for host in hosts) >= shape.replicas
