"""How much of a cluster's GPU-hours the accounts hold, and how much is left to give."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from budgets import clock
from budgets.entitlement import Entitlements
from budgets.models import Budget, Period, Pool
from budgets.tree import Tree


@dataclass(frozen=True)
class Capacity:
    """What a cluster's GPUs give in a period, less maintenance."""

    whole_gpu_seconds: int
    left_gpu_seconds: int
    """From when a change begins to count."""
    maintenance_gpu_seconds: int
    """What maintenance has taken from the time that is left."""


class Allocation:
    """How one cluster is divided in one period, seen from the moment at which a change would begin to count."""

    def __init__(self, tree: Tree, cluster: Pool, period: Period, when: datetime, capacity: Capacity) -> None:
        self.tree, self.cluster, self.period, self.when, self.capacity = tree, cluster, period, when, capacity
        budgets = Budget.objects.filter(cluster=cluster, period=period)
        rows = list(budgets.values_list("account", "own_gpu_seconds", "is_fixed"))
        self.own = {account_id: own for account_id, own, _ in rows}
        self.fixed = {account_id for account_id, _, is_fixed in rows if is_fixed}
        """The accounts that have been given a figure."""
        self.totals = tree.totals(self.own)

    @cached_property
    def entitlements(self) -> Entitlements:
        return Entitlements.load(self.period, self.when, self.cluster)

    @property
    def left_s(self) -> int:
        return max(0, clock.seconds_between(self.when, self.period.ends_at))

    @property
    def most_gpu_seconds(self) -> int:
        """All that the lab can budget: what has been due so far, and what the cluster can still deliver."""
        return min(self.capacity.whole_gpu_seconds, self.entitlements.due.total() + self.capacity.left_gpu_seconds)

    @property
    def unallocated_gpu_seconds(self) -> int:
        return max(0, self.most_gpu_seconds - self.totals[self.tree.root.id])

    @property
    def spare_gpu_seconds(self) -> int:
        """What the cluster can still deliver and no project is due."""
        return max(0, self.capacity.left_gpu_seconds - self.entitlements.to_come.total())
