"""List filters for the ledger and hourly usage."""

from datetime import UTC, datetime

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator

from budgets.models import LedgerEntry
from portal.api.common.fields import MAX_ID, PeriodAccountFilter

_LIKELY_TIMES = [
    MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(3001, 1, 1, tzinfo=UTC)),
]


class LedgerFilter(django_filters.FilterSet):  # type: ignore[misc]
    account = PeriodAccountFilter("budget__account")
    cluster = django_filters.CharFilter("budget__cluster__name", "iexact")
    period = django_filters.CharFilter("budget__period__name", "iexact")
    kind = django_filters.ChoiceFilter(choices=LedgerEntry.Kind.choices)
    is_adjustment = django_filters.BooleanFilter()
    attempt = django_filters.NumberFilter("attempt_id", min_value=0, max_value=MAX_ID)
    job = django_filters.NumberFilter("job_id", min_value=0, max_value=MAX_ID)


class UsageFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = PeriodAccountFilter("project")
    cluster = django_filters.CharFilter("cluster__name", "iexact")
    period = django_filters.CharFilter("period__name", "iexact")
    since = django_filters.IsoDateTimeFilter("starts_at", "gte", validators=_LIKELY_TIMES)
    before = django_filters.IsoDateTimeFilter("starts_at", "lt", validators=_LIKELY_TIMES)
