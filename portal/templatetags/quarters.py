from typing import Any

from django import template

from budgets.models import Period
from budgets.standing_in import StandIn

register = template.Library()


@register.inclusion_tag("quarters/standing_in.html")
def standing_in(period: Period) -> dict[str, Any]:
    """A notice for each cluster that runs on an earlier quarter's budgets."""
    return {"stand_ins": StandIn.all_in(period) if period.state == Period.State.OPEN else []}
