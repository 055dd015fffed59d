"""Setting the meters of holds and promises at the end of a cycle."""

from collections import Counter

from scheduling.engine.caps import cap_in_the_way
from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.long_protection import is_beyond_a_bound
from scheduling.engine.placement import Placer
from scheduling.engine.queue import ORDER
from scheduling.engine.reservations.store import Promise
from scheduling.engine.resources import gpus_in
from scheduling.engine.state import State


def set_meters(state: State) -> None:
    reservations, meters = state.reservations, state.meters
    for job, meter in sorted(meters.running.items()):
        goes_on = meter.has_victims and meter.runs_until > state.now and job not in state.running.jobs
        if not (goes_on or job in reservations.holds or job in reservations.promises):
            meters.stop(job)
    spare = {job: _spare_gpus(promise) for job, promise in reservations.promises.items()}
    blocked = _blocked_gpus(state) if any(spare.values()) else Counter()
    for job, promise in sorted(reservations.promises.items()):
        pending, starts_at = promise.pending, promise.booking.starts_at
        gpus = min(spare[job], blocked.total() - blocked[pending.project])
        if job in meters.running and meters.running[job].has_victims:
            meters.run(pending, "promise", spare[job], starts_at)
        elif gpus or job in meters.running:
            meters.run(pending, "promise", gpus, min(starts_at, state.now + state.policy.review_s))


def _spare_gpus(promise: Promise) -> int:
    """Its GPUs that no charged job is working on."""
    uses = promise.placement.uses.items()
    return sum(min(max(gpus_in(node.soon) + node.free_gpus, 0), gpus_in(use)) for node, use in uses)


def _blocked_gpus(state: State) -> Counter[AccountUsage]:
    """By project, the GPUs of the waiting charged jobs that would fit if it were not for bookings."""
    placer, blocked = Placer(state), Counter[AccountUsage]()
    for project, families in placer.could_take_free_gpus(state.pending.charged_queue).items():
        for lanes in families.values():
            pending = min((lane[0] for lane in lanes.by_owner.values()), key=ORDER)
            is_bounded = cap_in_the_way(state, pending) or is_beyond_a_bound(state, pending)
            if project.may_be_charged and not is_bounded and placer.is_kept_out(pending):
                blocked[project] += lanes.jobs * pending.gpus
    return blocked
