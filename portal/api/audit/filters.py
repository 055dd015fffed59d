"""List filters for the audit log."""

import django_filters
from django.db.models import Q

from portal.api.common.filters import (
    ListFilter,
    Rows,
    SubtreeFilter,
    UsernameFilter,
    time_filter,
)


class AuditFilter(ListFilter):
    actor = UsernameFilter(help_text="A username.")
    action = django_filters.CharFilter(method="of_kind", help_text="Such as plan.publish, or plan for all of its kind.")
    account = SubtreeFilter("account_id")
    text = django_filters.CharFilter(method="matching", max_length=200, help_text="Found in the subject or the reason.")
    since = time_filter("at", "gte")
    before = time_filter("at", "lt")

    def of_kind(self, rows: Rows, name: str, action: str) -> Rows:
        return rows.filter(Q(action=action) | Q(action__startswith=f"{action}."))

    def matching(self, rows: Rows, name: str, text: str) -> Rows:
        return rows.filter(Q(subject__icontains=text) | Q(reason__icontains=text))
