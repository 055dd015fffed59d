"""Calendar windows, and protection beyond the contract."""

from datetime import timedelta
from itertools import islice
from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import clock
from budgets.access import Access
from governance.plans import edits
from governance.plans.drafts import Edit
from governance.plans.publishing import publish_now
from governance.plans.window_preview import WindowPreview, preview
from portal.api.auth.authentication import actor
from portal.api.common.fields import (
    MAX_ID,
    AccountField,
    ClusterField,
    Input,
    MomentField,
    Output,
    reason_field,
    texts_field,
)
from portal.api.common.idempotency import idempotent
from scheduling.clusters import protection_grants
from scheduling.clusters.inventory import MAX_NODES
from scheduling.clusters.window_occurrences import occurrences
from scheduling.models import ProtectionGrant, Window

SHOWN_OCCURRENCES = 10


class OccurrenceSerializer(Output):
    opens_at = serializers.DateTimeField()
    closes_at = serializers.DateTimeField()


class WindowSerializer(serializers.ModelSerializer[Window]):
    cluster = ClusterField()
    owner = AccountField(allow_null=True)
    upcoming = serializers.SerializerMethodField()

    class Meta:
        model = Window
        fields = [
            *("id", "cluster", "name", "kind", "owner", "gpus", "nodes", "starts_at", "ends_at", "time_zone"),
            *("recurrence", "exceptions", "cancelled_at", "original", "upcoming"),
        ]

    @extend_schema_field(OccurrenceSerializer(many=True))
    def get_upcoming(self, window: Window) -> Any:
        spans = occurrences(window, clock.now(), max(clock.now(), window.starts_at) + timedelta(days=92))
        rows = [{"opens_at": opens, "closes_at": closes} for opens, closes in islice(spans, SHOWN_OCCURRENCES)]
        return OccurrenceSerializer(rows, many=True).data


class WindowField(serializers.IntegerField):
    """A window, by its id."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        pk = super().run_validation(data)
        if window := Window.objects.filter(pk=pk if 0 < pk < MAX_ID else 0).first():
            return window
        raise serializers.ValidationError(f"There is no window {pk}.")


class WindowTermsSerializer(Input):
    cluster = ClusterField()
    name = serializers.CharField(max_length=100)
    kind = serializers.ChoiceField(Window.Kind.values)
    owner = AccountField(required=False, allow_null=True, help_text="A path. Left out, the GPUs are for debugging.")
    gpus = serializers.IntegerField(required=False)
    nodes = texts_field(most=MAX_NODES, length=253)
    starts_at = MomentField(help_text="Of the first occurrence.")
    ends_at = MomentField()
    time_zone = serializers.CharField(required=False, max_length=64, help_text="Whose local hours it keeps.")
    recurrence = serializers.CharField(
        required=False, allow_blank=True, max_length=200, help_text="FREQ=WEEKLY;BYDAY=MO"
    )
    exceptions = serializers.ListField(child=serializers.DateField(), default=list, max_length=1000)


class NewWindowSerializer(WindowTermsSerializer):
    reason = reason_field()


class WindowQuerySerializer(WindowTermsSerializer):
    replaces = WindowField(required=False)


class WindowCostSerializer(Output):
    period = serializers.CharField()
    gpu_seconds = serializers.IntegerField()


class OverlapSerializer(Output):
    window = serializers.IntegerField()
    name = serializers.CharField()
    first_at = serializers.DateTimeField()


class DisplacedSerializer(Output):
    account = AccountField()
    gpus = serializers.FloatField()


class WindowPreviewSerializer(Output):
    upcoming = OccurrenceSerializer(many=True)
    costs = WindowCostSerializer(many=True)
    problems = serializers.ListField(child=serializers.CharField(), help_text="It cannot be published with any.")
    overlaps = OverlapSerializer(many=True)
    displaced = DisplacedSerializer(many=True, help_text="Entitled GPUs that others would be short while it is open.")

    @classmethod
    def of(cls, found: WindowPreview) -> Any:
        shown = {
            "upcoming": [{"opens_at": opens, "closes_at": closes} for opens, closes in found.upcoming],
            "costs": [{"period": period, "gpu_seconds": cost} for period, cost in found.costs],
            "problems": found.problems,
            "overlaps": [{"window": each.pk, "name": each.name, "first_at": at} for each, at in found.overlaps],
            "displaced": [{"account": account, "gpus": gpus} for account, gpus in found.displaced],
        }
        return cls(shown).data


def window_edit(data: dict[str, Any], replacing: Window | None = None) -> Edit:
    return edits.window(Window(**data | {"exceptions": [day.isoformat() for day in data["exceptions"]]}), replacing)


class ClusterFilter(django_filters.FilterSet):  # type: ignore[misc]
    cluster = django_filters.CharFilter("cluster__name", "iexact")


class WindowViewSet(viewsets.ReadOnlyModelViewSet[Window]):
    queryset = Window.objects.select_related("cluster", "owner")
    serializer_class = WindowSerializer
    filterset_class = ClusterFilter
    lookup_value_regex = r"\d{1,18}"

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
        return Response(
            WindowPreviewSerializer.of(preview(window_edit(data, replacing).change, Access(actor(request))))
        )

    def _publish(self, replacing: Window | None) -> Window | None:
        data = NewWindowSerializer.read(self.request)
        reason, title = data.pop("reason", ""), f"Window “{data['name']}”"
        plan = publish_now(actor=actor(self.request), title=title, edits=[window_edit(data, replacing)], reason=reason)
        return plan.changes.get().window if plan else replacing


class ProtectionGrantSerializer(serializers.ModelSerializer[ProtectionGrant]):
    project = AccountField()
    cluster = ClusterField()
    approved_by = serializers.CharField(source="approved_by.username")

    class Meta:
        model = ProtectionGrant
        fields = ["id", "project", "cluster", "protection_s", "expires_at", "approved_by", "approved_at", "reason"]


class NewProtectionGrantSerializer(Input):
    project = AccountField()
    cluster = ClusterField()
    protection_s = serializers.IntegerField()
    expires_at = MomentField()
    reason = reason_field(required=True)


class ProtectionGrantViewSet(viewsets.ReadOnlyModelViewSet[ProtectionGrant]):
    queryset = ProtectionGrant.objects.select_related("project", "cluster", "approved_by")
    serializer_class = ProtectionGrantSerializer
    filterset_class = ClusterFilter
    lookup_value_regex = r"\d{1,18}"

    @extend_schema(request=NewProtectionGrantSerializer, responses={201: ProtectionGrantSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """For leadership: let a project's jobs that cannot resume ask for more protection than the contract gives."""
        grant = protection_grants.grant_protection(actor=actor(request), **NewProtectionGrantSerializer.read(request))
        return Response(ProtectionGrantSerializer(grant).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """End it now. Jobs that were submitted under it keep their protection."""
        protection_grants.revoke_protection(actor=actor(request), grant=self.get_object())
        return Response(status=204)
