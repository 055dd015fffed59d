"""Where the hours for a request could come from, and who would lose what."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from budgets.entitlement import in_proportion
from budgets.errors import Conflict
from budgets.models import Account, Period
from budgets.tree import Tree
from governance.outlook import Outlook, Outlooks
from scheduling.clusters.capacity import allocation_of
from scheduling.models import Cluster


@dataclass(frozen=True)
class Contribution:
    """What one giver would lose. Without an outlook, the giver is unallocated capacity."""

    outlook: Outlook | None
    gpu_seconds: int
    left_s: int

    @property
    def account(self) -> Account | None:
        return self.outlook.account if self.outlook else None

    @property
    def after_gpu_seconds(self) -> int:
        """A project's budget, or a parent's reserve."""
        assert self.outlook
        held = self.outlook.budget_gpu_seconds if self.outlook.account.is_project else self.outlook.reserve_gpu_seconds
        return held - self.gpu_seconds

    @property
    def gpus(self) -> float:
        """The hours as an average number of GPUs over the rest of the quarter."""
        return self.gpu_seconds / self.left_s

    @property
    def balance_gpu_seconds(self) -> int:
        """A project's forecast balance at the quarter's end, after giving."""
        assert self.outlook
        return self.outlook.balance_gpu_seconds - self.gpu_seconds

    @property
    def short_gpu_seconds(self) -> int:
        return -self.balance_gpu_seconds


@dataclass(frozen=True)
class FundingSource:
    key: str
    label: str
    reserves: list[tuple[Outlook | None, int]]
    """Drawn on in this order, each up to its limit in GPU-seconds."""
    projects: list[Outlook]
    """They share the rest in proportion to what they could give."""
    left_s: int

    @cached_property
    def gpu_seconds(self) -> int:
        return sum(most for _, most in self.reserves) + sum(outlook.movable_gpu_seconds for outlook in self.projects)

    @property
    def account_ids(self) -> set[int]:
        return {each.account.id for each in (*(each for each, _ in self.reserves), *self.projects) if each}

    def losses(self, gpu_seconds: int) -> list[Contribution]:
        """The largest first. They add up to the amount, or to all that there is."""
        rest, parts = min(gpu_seconds, self.gpu_seconds), []
        for outlook, most in self.reserves:
            parts.append((outlook, min(rest, most)))
            rest -= parts[-1][1]
        shares = in_proportion(rest, [each.movable_gpu_seconds for each in self.projects])
        parts += zip(self.projects, shares, strict=True)
        losses = (Contribution(outlook, amount, self.left_s) for outlook, amount in parts if amount)
        return sorted(losses, key=lambda loss: -loss.gpu_seconds)


class FundingOptions:
    """What could go to a project from within `top`, which is an account above it."""

    def __init__(self, tree: Tree, project: Account, cluster: Cluster, period: Period, top: Account) -> None:
        self.tree, self.project, self.outlooks = tree, project, Outlooks(tree, period, cluster, top)
        self.allocation = allocation_of(tree, cluster, period)
        ancestors = tree.ancestors(project)
        self.above = ancestors[: ancestors.index(top) + 1]
        others = (each for each in self.outlooks.projects() if each.account != project)
        self._givers = [each for each in others if each.movable_gpu_seconds]

    def sources(self, gpu_seconds: int) -> list[FundingSource]:
        """The sources that have any hours. The first is the one that covers the amount and costs others least."""
        offered = [source for source in self._offered() if source.gpu_seconds]

        def rank(source: FundingSource) -> tuple[int, bool]:
            hurts = any(
                each.outlook and each.outlook.account.is_project and each.balance_gpu_seconds < 0
                for each in source.losses(gpu_seconds)
            )
            return max(0, gpu_seconds - source.gpu_seconds), hurts

        return sorted(offered, key=rank)

    def source(self, key: str) -> FundingSource:
        if source := next((each for each in self._offered() if each.key == key), None):
            return source
        raise Conflict("That source has no hours to give, or is not yours to give from.", field="source")

    def shared_within(self, account: Account) -> FundingSource:
        """The reserves from the project up to an account, and then all other projects below that."""
        spare, reserves = self.allocation.spare_gpu_seconds, []
        for each in self.above[: self.above.index(account) + 1]:
            reserves.append((self.outlooks[each.id], min(spare, self.outlooks[each.id].reserve_gpu_seconds)))
            spare -= reserves[-1][1]
        inside = {project.id for project in self.tree.projects(account)}
        projects = [outlook for outlook in self._givers if outlook.account.id in inside]
        label = f"Shared among the other projects of {account}"
        return FundingSource(f"shared:{account.id}", label, [*reserves], projects, self.allocation.left_s)

    def _offered(self) -> Iterator[FundingSource]:
        yield from map(self._reserve, self.above)
        if self.tree.root in self.above:
            most = self.outlooks.movable(None, self.project)
            label = f"Unallocated capacity of {self.allocation.cluster}"
            yield FundingSource("unallocated", label, [(None, most)], [], self.allocation.left_s)
        by_surplus = sorted(self._givers, key=lambda each: (-each.spare_gpu_seconds, -each.movable_gpu_seconds))
        yield from map(self._project, by_surplus)
        for account in self.above:
            shared = self.shared_within(account)
            if len(shared.projects) + any(most for _, most in shared.reserves) > 1:
                yield shared
        others = (each for each in self.tree.subtree(self.above[-1]) if not (each.is_project or each in self.above))
        yield from map(self._reserve, others)

    def _reserve(self, parent: Account) -> FundingSource:
        reserve = (self.outlooks[parent.id], self.outlooks.movable(parent, self.project))
        return FundingSource(f"reserve:{parent.id}", f"The reserve of {parent}", [reserve], [], self.allocation.left_s)

    def _project(self, outlook: Outlook) -> FundingSource:
        project = outlook.account
        return FundingSource(f"project:{project.id}", str(project), [], [outlook], self.allocation.left_s)
