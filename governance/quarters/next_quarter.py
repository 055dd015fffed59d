"""The last days of a quarter: how far the next one is planned."""

from dataclasses import dataclass
from datetime import timedelta

from budgets import clock
from budgets.models import Period
from budgets.periods import current_period, period_at
from budgets.provisional import Provisional, is_planned
from governance.models import Plan, Round

NOTICE = timedelta(days=14)


@dataclass(frozen=True)
class QuarterTurn:
    ending: Period
    coming: Period
    unplanned: list[str]
    """The clusters that would run on provisional budgets."""
    is_planned: bool
    plan: Plan | None
    """The one that is scheduled for the coming quarter, or else its latest draft."""
    round: Round | None
    """While it takes requests."""


def coming_turn() -> QuarterTurn | None:
    """None until the quarter's end is near."""
    ending = current_period()
    if ending.ends_at - clock.now() > NOTICE:
        return None
    coming = period_at(ending.ends_at)
    unplanned = [each.cluster.name for each in Provisional.all_in(coming)]
    plans = coming.plans.order_by("-pk")
    return QuarterTurn(
        ending=ending,
        coming=coming,
        unplanned=unplanned,
        is_planned=not unplanned and is_planned(coming),
        plan=plans.filter(state=Plan.State.SCHEDULED).first() or plans.filter(state=Plan.State.DRAFT).first(),
        round=Round.objects.filter(period=coming, deadline__gt=clock.now()).first(),
    )
