"""What plans do to budgets: a pending one by its division, and a published one by its ledger entries."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from django.db.models import Sum

from budgets.access import Access
from budgets.models import Account, LedgerEntry, Period
from governance.models import Plan
from governance.plans.context import PlanContext
from scheduling.models import Cluster


@dataclass(frozen=True)
class Effect:
    """All that an account holds on a cluster, without a plan and with it."""

    cluster: Cluster
    account: Account
    before_gpu_seconds: int
    after_gpu_seconds: int
    provisional_gpu_seconds: int
    """The part of what it holds before that is provisional, and ends with the quarter's first plan."""

    @property
    def gain_gpu_seconds(self) -> int:
        return self.after_gpu_seconds - self.before_gpu_seconds


def effects_of(context: PlanContext, access: Access) -> Iterator[Effect]:
    """The effect of the pending changes on each account that gains or loses, in the tree's order."""
    tree = context.tree
    for cluster in context.divided_clusters:
        divider, totals = context.divider(cluster.pk), context.division(cluster.pk, access).totals
        provisional = tree.totals(divider.provisional_replaced(context.figures(cluster.pk)))
        resumed = tree.totals(divider.provisional_resumed(context.figures(cluster.pk)))
        for account in tree.in_order[1:]:
            before = divider.allocation.totals[account.id] + provisional[account.id]
            if before != (after := totals[account.id] + resumed[account.id]):
                yield Effect(cluster, account, before, after, provisional[account.id])


def posted_by(period: Period, plans: Collection[Plan]) -> dict[int, Counter[int]]:
    """By cluster and account, what published plans have added to a project's budget or a parent's reserve."""
    moves = LedgerEntry.Kind.GRANT, LedgerEntry.Kind.TRANSFER
    entries = LedgerEntry.objects.filter(kind__in=moves, budget__period=period)
    entries = entries.filter(reason__startswith=next(iter(plans)).reason_prefix) if len(plans) == 1 else entries
    prefixes, posted = tuple(plan.reason_prefix for plan in plans), defaultdict[int, Counter[int]](Counter)
    rows = entries.values_list("budget__cluster", "budget__account", "reason").annotate(Sum("gpu_seconds"))
    for cluster_id, account_id, reason, gpu_seconds in rows:
        if reason.startswith(prefixes):
            posted[cluster_id][account_id] += gpu_seconds
    return posted
