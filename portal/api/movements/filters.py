"""List filters for transfers, loans, top-ups, giving back and refunds."""

import django_filters
from django.db.models import Q

from budgets.models import Period
from governance.models import Movement
from portal.api.common.filters import (
    ClusterNameFilter,
    ListFilter,
    PeriodAccountFilter,
    Rows,
    SubtreeFilter,
)


class MovementFilter(ListFilter):
    kind = django_filters.ChoiceFilter(choices=Movement.Kind.choices)
    cluster = ClusterNameFilter()
    period = django_filters.CharFilter("period__name", "iexact")
    source = PeriodAccountFilter("source")
    target = PeriodAccountFilter("target")
    below = SubtreeFilter("source", "target")
    has_debt = django_filters.BooleanFilter(method="with_debt")
    outstanding_in = django_filters.CharFilter(
        method="of_period_or_owed", help_text="A period: its movements, and earlier loans that are still owed."
    )

    def with_debt(self, rows: Rows, name: str, is_wanted: bool) -> Rows:
        return (rows.filter if is_wanted else rows.exclude)(debt_gpu_seconds__gt=0)

    def of_period_or_owed(self, rows: Rows, name: str, period_name: str) -> Rows:
        if not (period := Period.objects.filter(name__iexact=period_name).first()):
            return rows.none()
        return rows.filter(Q(period=period) | Q(debt_gpu_seconds__gt=0, period__starts_at__lt=period.starts_at))
