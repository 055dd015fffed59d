"""List filters for launchers, account mappings and outside use."""

import django_filters

from portal.api.common.filters import ClusterFilter
from scheduling.models import OutsideUse


class OutsideUseFilter(ClusterFilter):
    project = django_filters.CharFilter("project__path", "iexact")
    source = django_filters.ChoiceFilter(choices=OutsideUse.Source.choices)
    has_ended = django_filters.BooleanFilter()
