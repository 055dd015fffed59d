"""What every submission reads of a cluster, and seldom changes. A process keeps it until the log shows a change."""

from dataclasses import dataclass
from datetime import datetime

from budgets import clock
from budgets.models import Period
from budgets.periods import period_at
from scheduling import engine
from scheduling.clusters.contracts import overrides_of
from scheduling.clusters.window_occurrences import windows_of
from scheduling.cycle import change_log, snapshot
from scheduling.cycle.change_log import Revision
from scheduling.models import Cluster, Window


@dataclass(frozen=True)
class ClusterSetup:
    """Threads share it, so none of it may be changed."""

    read_at: datetime
    period: Period
    nodes: list[engine.Node]
    overrides: dict[int, dict[str, int]]
    windows: list[Window]
    """Those that may be open in what is left of the period."""


_kept: dict[int, tuple[Revision, ClusterSetup]] = {}


def setup_of(cluster: Cluster) -> ClusterSetup:
    now = clock.now()
    if cluster.pk in _kept:
        revision, setup = _kept[cluster.pk]
        if setup.read_at <= now < setup.period.ends_at and change_log.is_setup_as_of(cluster, revision):
            return setup
    latest, period = change_log.latest_revision(cluster), period_at(now)
    windows = windows_of(cluster, now, period.ends_at)
    setup = ClusterSetup(now, period, snapshot.nodes_of(cluster), overrides_of(cluster), windows)
    # A later change may be this transaction's own, and yet be rolled back.
    if latest and change_log.is_setup_as_of(cluster, latest):
        _kept[cluster.pk] = latest, setup
    return setup
