"""List filters for launchers, account mappings and outside use."""

import django_filters

from portal.api.common.filters import PerClusterFilter
from scheduling.models import OutsideUse


class OutsideUseFilter(PerClusterFilter):
    project = django_filters.CharFilter("project__path", "iexact")
    source = django_filters.ChoiceFilter(choices=OutsideUse.Source.choices)
    is_unmapped = django_filters.BooleanFilter("project", "isnull", help_text="It is charged to no project.")
    has_ended = django_filters.BooleanFilter()
