"""What has happened: the ledger, hourly usage and the audit log. All three are open to the whole lab."""

from datetime import UTC, datetime
from typing import Any

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request

from budgets.models import AuditEntry, LedgerEntry
from portal import audit_log
from portal.api.common.fields import MAX_ID, AccountField, Input, MomentField, PeriodAccountField, PeriodAccountFilter
from scheduling.models import HourlyUsage


class LedgerEntrySerializer(serializers.ModelSerializer[LedgerEntry]):
    account = PeriodAccountField("budget.period", source="budget.account")
    cluster = serializers.CharField(source="budget.cluster")
    period = serializers.CharField(source="budget.period")
    counterpart = PeriodAccountField("budget.period", allow_null=True)
    actor = serializers.CharField(source="actor.username", allow_null=True)
    job = serializers.IntegerField(source="job_id", allow_null=True)
    attempt = serializers.IntegerField(source="attempt_id", allow_null=True)
    window = serializers.IntegerField(source="window_id", allow_null=True)

    class Meta:
        model = LedgerEntry
        fields = [
            *("id", "account", "cluster", "period", "kind", "gpu_seconds", "effective_at", "recorded_at"),
            *("counterpart", "job", "attempt", "window", "is_outside", "is_adjustment", "actor", "reason"),
            "funding_code",
        ]


class LedgerFilter(django_filters.FilterSet):  # type: ignore[misc]
    account = PeriodAccountFilter("budget__account")
    cluster = django_filters.CharFilter("budget__cluster__name", "iexact")
    period = django_filters.CharFilter("budget__period__name", "iexact")
    kind = django_filters.ChoiceFilter(choices=LedgerEntry.Kind.choices)
    is_adjustment = django_filters.BooleanFilter()
    attempt = django_filters.NumberFilter("attempt_id", min_value=0, max_value=MAX_ID)
    job = django_filters.NumberFilter("job_id", min_value=0, max_value=MAX_ID)


class LedgerViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[LedgerEntry]):
    queryset = LedgerEntry.objects.select_related(
        "budget__account", "budget__cluster", "budget__period", "counterpart", "actor"
    )
    serializer_class = LedgerEntrySerializer
    filterset_class = LedgerFilter


class HourlyUsageSerializer(serializers.ModelSerializer[HourlyUsage]):
    project = PeriodAccountField()
    cluster = serializers.CharField()
    period = serializers.CharField()

    class Meta:
        model = HourlyUsage
        exclude = ["id"]


_LIKELY_TIMES = [
    MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(3001, 1, 1, tzinfo=UTC)),
]


class UsageFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = PeriodAccountFilter("project")
    cluster = django_filters.CharFilter("cluster__name", "iexact")
    period = django_filters.CharFilter("period__name", "iexact")
    since = django_filters.IsoDateTimeFilter("starts_at", "gte", validators=_LIKELY_TIMES)
    before = django_filters.IsoDateTimeFilter("starts_at", "lt", validators=_LIKELY_TIMES)


class UsageViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[HourlyUsage]):
    """What each project wanted, was owed and was delivered, hour by hour."""

    queryset = HourlyUsage.objects.select_related("project", "cluster", "period")
    serializer_class = HourlyUsageSerializer
    filterset_class = UsageFilter


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    actor = serializers.CharField(source="actor.username", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "action", "subject", "before", "after", "reason"]


class AuditQuerySerializer(Input):
    actor = serializers.CharField(required=False, help_text="A username.")
    action = serializers.CharField(required=False, help_text="Such as plan.publish, or plan for all of its kind.")
    account = AccountField(required=False)
    text = serializers.CharField(required=False, max_length=200, help_text="Found in the subject or the reason.")
    since = MomentField(required=False)
    before = MomentField(required=False)


@extend_schema(parameters=[AuditQuerySerializer])
class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[AuditEntry]):
    """Who changed what, from what, and why."""

    queryset = AuditEntry.objects.none()
    serializer_class = AuditEntrySerializer

    def filter_queryset(self, queryset: QuerySet[AuditEntry, Any]) -> QuerySet[AuditEntry, Any]:
        return audit_log.entries(**AuditQuerySerializer.read_query(self.request, but=("cursor", "limit")))

    @extend_schema(responses={(200, "text/csv"): str})
    @action(detail=False)
    def export(self, request: Request) -> StreamingHttpResponse:
        """All that the filters find, as CSV."""
        return audit_log.as_csv(self.filter_queryset(self.get_queryset()))
