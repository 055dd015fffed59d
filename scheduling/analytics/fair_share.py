"""Where each account ranks on a cluster, and why."""

from dataclasses import dataclass
from math import inf

from budgets.models import Account
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from scheduling.cycle.queue_status import scores_of
from scheduling.engine.fairshare.scores import Score
from scheduling.models import Cluster

_UNSCORED = Score(None, 0, 0, 0, 0, 0, 0, yields=False)


@dataclass(frozen=True)
class AccountRank:
    account: Account
    cluster: Cluster
    score: Score
    rank: int
    siblings: int
    """How many accounts it is ranked among: those with the same parent, itself included."""

    @property
    def status(self) -> str:
        if self.score.value is None:
            return "no budget"
        if self.score.yields:
            return "spent"
        return "owed" if self.score.value < 0.9 else "even" if self.score.value <= 1.1 else "ahead"

    @property
    def explanation(self) -> str:
        score = self.score
        if score.value is None:
            return "It has no entitlement here now, so it comes after all that have one."
        protected = format_gpu_hours(score.protected_gpu_seconds)
        return (
            f"Lately it has used {format_gpu_hours(score.used_gpu_seconds)}"
            + f", and {protected} of its protection counts too," * bool(score.protected_gpu_seconds)
            + f" against an entitlement of {format_gpu_hours(score.entitled_gpu_seconds)}."
            + " Its budget is spent, so it comes after all that have some left." * score.yields
        )


class FairShareRanking:
    def __init__(self, cluster: Cluster, tree: Tree) -> None:
        self._cluster, self._tree, self._scores = cluster, tree, scores_of(cluster)
        self._ranks: dict[int | None, dict[int, int]] = {None: {tree.root.pk: 1}}

    def __getitem__(self, account: Account) -> AccountRank:
        if account.parent_id not in self._ranks:
            beside = sorted(self._tree.children(self._tree.get(account.parent_id or 0)), key=self.order)
            self._ranks[account.parent_id] = {each.pk: rank for rank, each in enumerate(beside, 1)}
        ranks, score = self._ranks[account.parent_id], self._scores.get(account.pk, _UNSCORED)
        return AccountRank(account, self._cluster, score, ranks[account.pk], len(ranks))

    def order(self, account: Account) -> tuple[float, ...]:
        score = self._scores.get(account.pk, _UNSCORED)
        return score.yields, inf if score.value is None else score.value, score.held_gpus, account.pk
