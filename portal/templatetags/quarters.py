from typing import Any

from django import template

from budgets.models import Period
from budgets.provisional import Provisional

register = template.Library()


@register.inclusion_tag("quarters/provisional.html", takes_context=True)
def provisional_notice(context: template.Context, period: Period) -> dict[str, Any]:
    """A notice for each cluster that runs on an earlier quarter's budgets."""
    return {"period": period, "provisionals": Provisional.in_force(period), "access": context.get("access")}
