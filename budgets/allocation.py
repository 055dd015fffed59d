"""Dividing a cluster's GPU-hours down the tree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from budgets import clock, entitlement, ledger
from budgets.access import Access
from budgets.entitlement import Entitlements
from budgets.errors import Refusal
from budgets.models import Account, Budget, LedgerEntry, Period, Pool, User
from budgets.tree import Tree
from budgets.units import HOUR_S, Amount, format_gpu_hours, gpu_seconds_of

Figures = Mapping[int, int | None]
"""GPU-seconds by account. A parent's figure is its total; with None it is the sum of its children."""


@dataclass(frozen=True)
class Capacity:
    """What a cluster's GPUs give in a period, less maintenance."""

    whole_gpu_seconds: int
    left_gpu_seconds: int
    """From when a change begins to count."""
    maintenance_gpu_seconds: int
    """What maintenance has taken from the time that is left."""


@dataclass(frozen=True)
class Division:
    """How a cluster would be divided under some new figures."""

    totals: dict[int, int]
    reserves: dict[int, int]
    """Of each parent. Negative where it is over-committed."""
    to_come_gpu_seconds: int
    """What all projects would be due in the time that is left."""
    problems: dict[int, str]


class Allocation:
    """How one cluster is divided in one period, seen from the moment at which a change would begin to count."""

    def __init__(self, tree: Tree, cluster: Pool, period: Period, when: datetime, capacity: Capacity) -> None:
        self.tree, self.cluster, self.period, self.when, self.capacity = tree, cluster, period, when, capacity
        budgets = Budget.objects.filter(cluster=cluster, period=period)
        rows = list(budgets.values_list("account", "own_gpu_seconds", "is_fixed"))
        self.own = {account_id: own for account_id, own, _ in rows}
        self._fixed = {account_id for account_id, _, is_fixed in rows if is_fixed}
        self.totals = tree.totals(self.own)

    @cached_property
    def entitlements(self) -> Entitlements:
        return Entitlements.load(self.period, self.when, self.cluster)

    @property
    def left_s(self) -> int:
        return max(0, clock.seconds_between(self.when, self.period.ends_at))

    def figure(self, account: Account) -> int | None:
        return self.totals[account.id] if account.is_project or account.id in self._fixed else None

    @property
    def most_gpu_seconds(self) -> int:
        """All that the lab can budget: what has been due so far, and what the cluster can still deliver."""
        return min(self.capacity.whole_gpu_seconds, self.entitlements.due.total() + self.capacity.left_gpu_seconds)

    @property
    def unallocated_gpu_seconds(self) -> int:
        return max(0, self.most_gpu_seconds - self.totals[self.tree.root.id])

    def resolved(self, typed: Mapping[int, Amount | None], figures: Figures, access: Access) -> dict[int, int | None]:
        """Shares and rates as whole GPU-hours. They are rounded down, so that shares of 100 % fit together."""
        resolved: dict[int, int | None] = {}
        known = dict(figures)
        for account in sorted(map(self.tree.get, typed), key=self.tree.depth):
            amount = typed[account.id]
            if amount is None:
                figure = 0 if account.is_project else None
            elif amount.share is not None:
                figure = int(amount.share * self._whole_above(account, known, access)) // HOUR_S * HOUR_S
            elif amount.gpus is not None:
                due = sum(self.entitlements.due[each.id] for each in self.tree.subtree(account))
                figure = (due + gpu_seconds_of(amount.gpus * self.left_s / HOUR_S)) // HOUR_S * HOUR_S
            else:
                figure = amount.gpu_seconds
            resolved[account.id] = known[account.id] = figure
        return resolved

    def divided(self, figures: Figures, access: Access) -> Division:
        totals, reserves, problems = {}, {}, {}
        for account in reversed(self.tree.in_order):
            pk, figure = account.id, figures.get(account.id)
            old = self.totals[pk]
            if account.is_project:
                totals[pk] = (figure or 0) if pk in figures else old
            else:
                below = sum(totals[child.id] for child in self.tree.children(account))
                if pk in figures:
                    totals[pk] = below if figure is None else figure
                elif pk not in self._fixed and access.governs(account):
                    # It follows its children, and keeps any reserve that its own manager has set aside.
                    totals[pk] = below + self.own.get(pk, 0)
                else:
                    totals[pk] = old
                reserves[pk] = totals[pk] - below
                if below > totals[pk]:
                    over, has, needs = map(format_gpu_hours, (below - totals[pk], totals[pk], below))
                    problems[pk] = (
                        f"{account} is over-committed by {over}: it has {has}, and those below it would have {needs}."
                    )
            if totals[pk] > old and account.is_archived:
                problems[pk] = f"{account} is archived, and takes no hours."
        to_come = self._to_come(totals)
        if beyond := self._beyond_capacity(totals[self.tree.root.id], to_come):
            problems.setdefault(self.tree.root.id, beyond)
        return Division(totals, reserves, to_come, problems)

    def _beyond_capacity(self, total: int, to_come: int) -> str:
        """Nobody promises more than the cluster has. After it has shrunk, a change that promises less is still fine."""
        cluster, capacity = self.cluster, self.capacity
        gpus = f"its {cluster.gpus:,} GPUs{', less maintenance,' if capacity.maintenance_gpu_seconds else ''} give"
        if total > max(capacity.whole_gpu_seconds, self.totals[self.tree.root.id]):
            return (
                f"{cluster} is over-committed: the budgets add up to {format_gpu_hours(total)}, and {gpus} "
                f"{format_gpu_hours(capacity.whole_gpu_seconds)} in all of {self.period}."
            )
        if to_come > capacity.left_gpu_seconds and to_come > self._to_come(self.totals):
            return (
                f"{cluster} is over-committed: projects would be due {format_gpu_hours(to_come)} from now on, and "
                f"{gpus} {format_gpu_hours(capacity.left_gpu_seconds)} in what is left of {self.period}."
            )
        return ""

    @property
    def spare_gpu_seconds(self) -> int:
        """What the cluster can still deliver and no project is due."""
        return max(0, self.capacity.left_gpu_seconds - self.entitlements.to_come.total())

    def apply(self, figures: Figures, access: Access, reason: str) -> Division:
        """Write new figures to the ledger, all or none. The caller has locked the tree and then the cluster."""
        division = self.divided(figures, access)
        for problem in division.problems.values():
            raise Refusal(problem, field="budgets")
        changed = [each for each in self.tree.in_order if division.totals[each.id] != self.totals[each.id]]
        touched = {pk for each in changed for pk in (each.id, each.parent_id) if pk is not None}
        budgets = ledger.Books(self.cluster).budgets(touched | figures.keys(), self.period)
        ledger.post(list(self._entries(changed, division, budgets, access.user, reason)))
        for is_fixed in (True, False):
            lines = [budgets[pk].pk for pk, figure in figures.items() if (figure is not None) == is_fixed]
            Budget.objects.filter(pk__in=lines).update(is_fixed=is_fixed)
        entitlement.respread([budgets[each.id].pk for each in changed if each.is_project], self.period, self.when)
        return division

    def _to_come(self, totals: Mapping[int, int]) -> int:
        due = self.entitlements.due
        return sum(max(0, totals[each.id] - due.get(each.id, 0)) for each in self.tree.in_order if each.is_project)

    def _whole_above(self, account: Account, figures: Figures, access: Access) -> int:
        """What a share is a share of: the nearest total above that does not follow its parts, or else the cluster."""
        for above in list(self.tree.lineage(account))[1:]:
            if (figure := figures.get(above.id, self.figure(above))) is not None:
                return figure
            if not access.governs(above):
                return self.totals[above.id]
        return self.most_gpu_seconds

    def _entries(
        self, changed: list[Account], division: Division, budgets: Mapping[int, Budget], actor: User, reason: str
    ) -> Iterator[LedgerEntry]:
        """A grant to the lab, and a transfer down each edge of the tree whose total has changed."""
        details = {"actor": actor, "effective_at": self.when, "reason": reason}
        for account in changed:
            source = None if account.parent_id is None else budgets[account.parent_id]
            amount = division.totals[account.id] - self.totals[account.id]
            yield from ledger.moving(amount, source, budgets[account.id], **details)
