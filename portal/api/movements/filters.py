"""List filters for transfers, loans, top-ups, giving back and refunds."""

import django_filters

from governance.models import Movement
from portal.api.common.fields import PeriodAccountFilter


class MovementFilter(django_filters.FilterSet):  # type: ignore[misc]
    kind = django_filters.ChoiceFilter(choices=Movement.Kind.choices)
    cluster = django_filters.CharFilter("cluster__name", "iexact")
    period = django_filters.CharFilter("period__name", "iexact")
    source = PeriodAccountFilter("source")
    target = PeriodAccountFilter("target")
