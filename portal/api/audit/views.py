"""API endpoints for the audit log."""

from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request

from budgets.errors import Refusal
from budgets.models import AuditEntry
from portal import audit_log
from portal.filters import AuditFilter


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    actor = serializers.CharField(source="actor.username", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "action", "subject", "before", "after", "reason"]


class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[AuditEntry]):
    """Who changed what, from what, and why."""

    queryset = AuditEntry.objects.select_related("actor")
    serializer_class = AuditEntrySerializer
    filterset_class = AuditFilter

    def filter_queryset(self, queryset: QuerySet[AuditEntry, Any]) -> QuerySet[AuditEntry, Any]:
        """An unknown parameter is refused, since a mistyped filter would export the whole log."""
        if unknown := set(self.request.query_params) - {*AuditFilter.base_filters, "cursor", "limit"}:
            raise Refusal(f"Unknown. The filters are {', '.join(AuditFilter.base_filters)}.", field=min(unknown))
        return super().filter_queryset(queryset)

    @extend_schema(responses={(200, "text/csv"): str}, filters=True)
    @action(detail=False)
    def export(self, request: Request) -> StreamingHttpResponse:
        """All that the filters find, as CSV."""
        return audit_log.as_csv(self.filter_queryset(self.get_queryset()))
