from collections.abc import Sequence
from typing import Any

from django import template

from budgets.models import LedgerEntry, Period
from budgets.provisional import Provisional
from budgets.tree import Tree

register = template.Library()


@register.inclusion_tag("quarters/provisional.html", takes_context=True)
def provisional_notice(context: template.Context, period: Period) -> dict[str, Any]:
    """A notice for each cluster that runs on an earlier quarter's budgets."""
    return {"period": period, "provisionals": Provisional.in_force(period), "access": context.get("access")}


@register.filter
def named_by(entries: Sequence[LedgerEntry], tree: Tree) -> Sequence[LedgerEntry]:
    """The entries, with their accounts replaced by those of a quarter's tree, which has that quarter's names."""
    for entry in entries:
        entry.budget.account = tree.get(entry.budget.account_id)
        entry.counterpart = tree.get(entry.counterpart_id) if entry.counterpart_id else None
    return entries
