"""API endpoints for the audit log."""

from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request

from budgets.models import AuditEntry
from portal import audit_log
from portal.api.audit.serializers import AuditEntrySerializer, AuditQuerySerializer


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
