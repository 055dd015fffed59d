"""A worker process keeps each cluster's engine between cycles, and tells it what has changed.

It is only a cache: a process without one builds it from the database, and decides the same.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from scheduling.cycle import change_log
from scheduling.cycle.change_log import Revision
from scheduling.cycle.snapshot import ClusterState
from scheduling.models import Cluster

_kept: dict[int, tuple[Revision, ClusterState]] = {}


@contextmanager
def state_of(cluster: Cluster, without: Collection[int] = ()) -> Iterator[ClusterState]:
    """The cluster as it is now, for a cycle that holds its lock. It is kept only if the block succeeds."""
    seen, state = _kept.pop(cluster.pk, (None, None))
    if without:
        yield ClusterState(cluster, without=without)
        return
    latest = change_log.begin_revision(cluster)
    if seen and state and (changes := change_log.changes_since(cluster, seen)):
        state.catch_up(cluster, changes)
    else:
        state = ClusterState(cluster)
    change_log.prune(cluster, seen, latest)
    yield state
    _kept[cluster.pk] = latest, state
