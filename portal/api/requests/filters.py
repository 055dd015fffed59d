"""List filters for making and deciding requests for hours, a window or longer protection."""

import django_filters

from governance.models import BudgetRequest
from portal.api.common.fields import MAX_ID
from portal.api.common.filters import ListFilter, SubtreeFilter, UsernameFilter


class RequestFilter(ListFilter):
    state = django_filters.ChoiceFilter(choices=BudgetRequest.State.choices)
    kind = django_filters.ChoiceFilter(choices=BudgetRequest.Kind.choices)
    project = django_filters.CharFilter("project__path", "iexact")
    below = SubtreeFilter("project")
    held_by = django_filters.CharFilter("held_by__path", "iexact")
    requester = UsernameFilter()
    round = django_filters.NumberFilter(min_value=0, max_value=MAX_ID)
