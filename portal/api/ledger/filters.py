"""List filters for the ledger and hourly usage."""

from functools import cached_property

import django_filters
from django.db.models import F, QuerySet

from budgets.models import Budget, LedgerEntry
from portal.api.common.fields import MAX_ID
from portal.api.common.filters import (
    ClusterNameFilter,
    ListFilter,
    PeriodAccountFilter,
    Rows,
    SubtreeFilter,
    time_filter,
)

_OF_THE_BUDGET = ("account", "below", "cluster", "period")


class LedgerFilter(ListFilter):
    """The first four filters choose budgets, and the rest choose among those budgets' entries."""

    account = PeriodAccountFilter("account")
    below = SubtreeFilter("account")
    cluster = ClusterNameFilter()
    period = django_filters.CharFilter("period__name", "iexact")
    kind = django_filters.ChoiceFilter(choices=LedgerEntry.Kind.choices)
    is_budgeting = django_filters.BooleanFilter(method="budgeting", help_text="Of a kind that changes the budget.")
    is_adjustment = django_filters.BooleanFilter()
    attempt = django_filters.NumberFilter("attempt_id", min_value=0, max_value=MAX_ID)
    job = django_filters.NumberFilter("job_id", min_value=0, max_value=MAX_ID)

    @cached_property
    def budgets(self) -> QuerySet[Budget]:
        found = Budget.objects.all()
        for name in _OF_THE_BUDGET:
            found = self.filters[name].filter(found, self.form.cleaned_data[name])
        return found

    def filter_queryset(self, rows: Rows) -> Rows:
        values = self.form.cleaned_data
        for name in values.keys() - _OF_THE_BUDGET:
            rows = self.filters[name].filter(rows, values[name])
        if not any(values[name] for name in _OF_THE_BUDGET):
            return rows
        if values["is_budgeting"] or values["kind"] not in ("", LedgerEntry.Kind.CHARGE):
            # These kinds are rare. Adding 0 hides the budget's index, so that the database uses the kind's.
            rows = rows.alias(budget_number=F("budget") + 0)
            return rows.filter(budget_number__in=self.budgets.values("pk"))
        return rows.filter(budget__in=self.budgets)

    def budgeting(self, rows: Rows, name: str, is_wanted: bool) -> Rows:
        return (rows.filter if is_wanted else rows.exclude)(kind__in=LedgerEntry.BUDGETING)


class UsageFilter(ListFilter):
    project = PeriodAccountFilter("project")
    cluster = ClusterNameFilter()
    period = django_filters.CharFilter("period__name", "iexact")
    since = time_filter("starts_at", "gte")
    before = time_filter("starts_at", "lt")
