"""The GPU-seconds that a cluster has to give in a period, less maintenance."""

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby

from budgets import clock
from budgets.allocation import Allocation, Capacity
from budgets.models import Period
from budgets.tree import Tree
from scheduling.models import Cluster, Node, Window
from scheduling.occurrences import occurrences, windows_of


def allocation_of(
    tree: Tree, cluster: Cluster, period: Period, when: datetime | None = None, windows: Iterable[Window] | None = None
) -> Allocation:
    """As of now and with the cluster's own windows, unless others are given."""
    when = min(max(when or clock.now(), period.starts_at), period.ends_at)
    windows = windows_of(cluster, period.starts_at, period.ends_at) if windows is None else windows
    repairs = [window for window in windows if window.kind == Window.Kind.MAINTENANCE]
    past, ahead = _lost(cluster, repairs, period.starts_at, when), _lost(cluster, repairs, when, period.ends_at)
    capacity = Capacity(
        whole_gpu_seconds=cluster.gpus * period.length_s - past - ahead,
        left_gpu_seconds=cluster.gpus * clock.seconds_between(when, period.ends_at) - ahead,
        maintenance_gpu_seconds=ahead,
    )
    return Allocation(tree, cluster, period, when, capacity)


def _lost(cluster: Cluster, repairs: list[Window], start: datetime, end: datetime) -> int:
    """A node counts once, however many windows name it at a time."""
    edges = sorted(
        (clock.epoch_s(moment), index, change)
        for index, window in enumerate(repairs)
        for opens, closes in occurrences(window, start, end)
        for moment, change in ((max(opens, start), 1), (min(closes, end), -1))
    )
    if not edges:
        return 0
    gpus = dict(cluster.nodes.exclude(health=Node.Health.MISSING).values_list("name", "gpus"))
    is_open, lost, gpus_out, since_s = [0] * len(repairs), 0, 0, 0
    for moment_s, changes in groupby(edges, key=lambda edge: edge[0]):
        lost += gpus_out * (moment_s - since_s)
        for _, index, change in changes:
            is_open[index] += change
        names = {name for window, count in zip(repairs, is_open, strict=True) if count for name in window.nodes or gpus}
        gpus_out, since_s = sum(gpus.get(name, 0) for name in names), moment_s
    return lost
