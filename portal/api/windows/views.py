"""API endpoints for calendar windows."""

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from governance.plans import edits
from governance.plans.publishing import publish_now
from governance.plans.window_preview import preview
from portal.api.auth.authentication import actor
from portal.api.common.idempotency import idempotent
from portal.api.windows.serializers import (
    NewWindowSerializer,
    WindowPreviewSerializer,
    WindowQuerySerializer,
    WindowSerializer,
    window_edit,
)
from portal.filters import PerClusterFilter
from scheduling.models import Window


class WindowViewSet(viewsets.ReadOnlyModelViewSet[Window]):
    queryset = Window.objects.select_related("cluster", "owner")
    serializer_class = WindowSerializer
    filterset_class = PerClusterFilter

    @extend_schema(request=NewWindowSerializer, responses={201: WindowSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """For leadership, and maintenance for operators: publish a plan with just this window."""
        return Response(WindowSerializer(self._publish(None)).data, status=201)

    @extend_schema(request=NewWindowSerializer)
    def update(self, request: Request, pk: str) -> Response:
        """End it now and open its successor, which has a new id. What has passed stays on record."""
        return Response(WindowSerializer(self._publish(self.get_object())).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """End it now. What has passed stays on record."""
        window = self.get_object()
        publish_now(actor=actor(request), title=f"Cancel “{window}”", edits=[edits.no_window(window)])
        return Response(status=204)

    @extend_schema(request=WindowQuerySerializer, responses=WindowPreviewSerializer)
    @action(detail=False, methods=["post"])
    def preview(self, request: Request) -> Response:
        """What a window would cost and clash with. Nothing is saved."""
        data = WindowQuerySerializer.read(request)
        replacing = data.pop("replaces", None)
        previewed = preview(window_edit(data, replacing).change, Access(actor(request)))
        return Response(WindowPreviewSerializer.of(previewed))

    def _publish(self, replacing: Window | None) -> Window | None:
        data = NewWindowSerializer.read(self.request)
        reason, title = data.pop("reason", ""), f"Window “{data['name']}”"
        plan = publish_now(actor=actor(self.request), title=title, edits=[window_edit(data, replacing)], reason=reason)
        return plan.changes.get().window if plan else replacing
