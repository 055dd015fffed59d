"""List filters for making and deciding requests for hours, a window or longer protection."""

import django_filters

from governance.models import BudgetRequest
from portal.api.common.fields import MAX_ID


class RequestFilter(django_filters.FilterSet):  # type: ignore[misc]
    state = django_filters.ChoiceFilter(choices=BudgetRequest.State.choices)
    kind = django_filters.ChoiceFilter(choices=BudgetRequest.Kind.choices)
    project = django_filters.CharFilter("project__path", "iexact")
    held_by = django_filters.CharFilter("held_by__path", "iexact")
    requester = django_filters.CharFilter("requester__username", "iexact")
    round = django_filters.NumberFilter(min_value=0, max_value=MAX_ID)
