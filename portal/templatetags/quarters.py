from typing import Any

from django import template

from budgets.models import Period
from budgets.standing_in import StandIn

register = template.Library()


@register.inclusion_tag("quarters/standing_in.html", takes_context=True)
def standing_in(context: template.Context, period: Period) -> dict[str, Any]:
    """A notice for each cluster that runs on an earlier quarter's budgets."""
    return {"period": period, "stand_ins": StandIn.in_force(period), "access": context.get("access")}
