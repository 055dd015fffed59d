"""Room for debug jobs while people are debugging: a few idle GPUs, and for larger ones a node without protection."""

from scheduling.engine.fleet import Host
from scheduling.engine.loads import gpus_in
from scheduling.engine.policy import HOUR
from scheduling.engine.state import State
from scheduling.engine.victims import loss_of
from scheduling.engine.work import Run


def buffer_size(state: State) -> int:
    policy = state.policy
    most = min(int(state.fleet.healthy_gpus * policy.debug_buffer_share), policy.debug_buffer_gpus)
    return most and min(most, state.debug_demand.gpus_needed(policy.debug_uses_per_hour, state.now))


def choose_buffer(state: State) -> tuple[Host | None, int, list[Run]]:
    """The node, the GPUs to keep on it, and the free work that makes way. Charged work never does."""
    wanted = buffer_size(state)
    if not wanted:
        return None, 0, []

    def usable(host: Host) -> bool:
        return not host.draining and not host.node.taints and all(b.starts_at > state.now + HOUR for b in host.bookings)

    best = state.buffer_host if state.buffer_host and usable(state.buffer_host) else None
    gpus = max(gpus_in(best.soon), 0) if best else 0
    for level in range(wanted, gpus, -1):
        if host := next(filter(usable, state.fleet.with_soon(level)), None):
            best, gpus = host, level
            break
    if gpus >= wanted:
        return best, wanted, []
    pool = state.free_pool
    if pool.gpus and state.fleet.could_hold(pool.tally.packed() + state.fleet.soon.packed(), 1, gpus + 1):
        hosts = {host for run in pool.runs.values() for host in run.replicas if usable(host)}
        options = [(*_clearing(state, host, wanted), host) for host in hosts]
        if options and (option := min(options, key=lambda o: (-o[0], sum(r.gpus for r in o[1]), o[2].index)))[0] > gpus:
            return option[2], option[0], option[1]
    return best, gpus, []


def _clearing(state: State, host: Host, wanted: int) -> tuple[int, list[Run]]:
    gpus, victims = gpus_in(host.soon), []
    free = (run for run in host.runs.values() if run.id in state.free_pool.runs and len(run.replicas) == 1)
    for run in sorted(free, key=lambda run: (loss_of(run, state.now), run.id)):
        if gpus < wanted and run.attempt.started_at < state.now:
            victims.append(run)
            gpus += run.gpus
    return min(gpus, wanted), victims


def keep_a_node_clear(state: State) -> Host | None:
    """One of the last few nodes without protection, if debug jobs have lately needed more than the idle GPUs."""
    fleet, policy, now = state.fleet, state.policy, state.now
    if fleet.protected_runs.count(0) > policy.few_clear_nodes + len(fleet.draining):
        return None
    gpus = state.debug_demand.largest(now)
    if not policy.debug_buffer_gpus < gpus <= fleet.healthy_gpus * policy.clear_node_share:
        return None
    held = {host for hold in state.holds.values() for host in hold.replicas}
    clear = [
        host
        for host in fleet.healthy
        if not fleet.protected_runs[host.index] and gpus_in(host.capacity) >= gpus and host not in held
        if not host.node.taints and all(b.starts_at > now + HOUR and not b.ticket for b in host.bookings)
    ]
    for host in sorted(clear, key=lambda host: (gpus_in(host.soon), -host.index)):
        # Some job may fit on nothing but a node that is one of a kind.
        if any(other.capacity == host.capacity and other is not host for other in fleet.healthy):
            host.kept_clear = fleet.healthy_gpus // 2
            return host
    return None
