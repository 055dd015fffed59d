"""The totals of each quarter, for the list of quarters."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Sum

from budgets import clock
from budgets.models import Budget, Period
from budgets.periods import known_periods
from budgets.provisional import Provisional
from scheduling.accounting import charges

_SUMS = ("own", "charged", "frozen__carried", "frozen__lapsed", "adjustment")


@dataclass(frozen=True)
class QuarterTotals:
    period: Period
    budget_gpu_seconds: int = 0
    used_gpu_seconds: int = 0
    carried_gpu_seconds: int = 0
    lapsed_gpu_seconds: int = 0
    adjustment_gpu_seconds: int = 0


def quarters() -> list[QuarterTotals]:
    """The latest first. Those that have ended with no figures are left out."""
    sums = {f"sum_{index}": Sum(f"{name}_gpu_seconds", default=0) for index, name in enumerate(_SUMS)}
    figures = {pk: rest for pk, *rest in Budget.objects.values_list("period").annotate(**sums)}
    found = []
    for period in reversed(known_periods()):
        budget, used, *others = figures.get(period.pk, [0, 0])
        budget += sum(sum(each.gpu_seconds.values()) for each in Provisional.in_force(period))
        if period.state == Period.State.OPEN:
            used += charges.accruing(period.starts_at, clock.now()).total()
        if budget or used or period.state != Period.State.ENDED:
            found.append(QuarterTotals(period, budget, used, *others))
    return found


def unclosed_quarter() -> Period | None:
    """The earliest that has ended, had a budget, and is not closed."""
    budgeted = Exists(Budget.objects.filter(period=OuterRef("pk"), own_gpu_seconds__gt=0))
    return Period.objects.filter(budgeted, ends_at__lte=clock.now(), closed_at=None).first()
