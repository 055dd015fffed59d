"""List filters for plans."""

import django_filters

from governance.models import Plan
from portal.api.common.filters import (
    ListFilter,
)


class PlanFilter(ListFilter):
    state = django_filters.ChoiceFilter(choices=Plan.State.choices)
    period = django_filters.CharFilter("period__name", "iexact")
