"""List filters for trials, which simulate a plan on recorded demand."""

import django_filters

from planning.models import Trial
from portal.api.common.fields import MAX_ID
from portal.api.common.filters import ListFilter


class TrialFilter(ListFilter):
    state = django_filters.ChoiceFilter(choices=Trial.State.choices)
    plan = django_filters.NumberFilter("plans", min_value=1, max_value=MAX_ID, decimal_places=0)
