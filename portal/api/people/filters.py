"""List filters for people."""

import django_filters

from portal.api.common.filters import (
    ListFilter,
    Rows,
)
from portal.search import MAX_LENGTH, people_named


class PersonFilter(ListFilter):
    text = django_filters.CharFilter(
        method="matching", max_length=MAX_LENGTH, help_text="Part of a name or username, or a whole e-mail address."
    )

    def matching(self, rows: Rows, name: str, text: str) -> Rows:
        return rows.filter(pk__in=[user.pk for user in people_named(text)])
