"""Transfers, loans, top-ups, giving back, and refunds."""

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Refusal
from governance import loans, movements, refunds
from governance.models import Movement
from portal.api.auth.authentication import actor
from portal.api.common.fields import (
    MAX_ID,
    AccountField,
    ClusterField,
    GpuHoursField,
    Input,
    MomentField,
    PeriodAccountField,
    PeriodAccountFilter,
    PeriodField,
    UserField,
    reason_field,
)
from portal.api.common.idempotency import idempotent
from scheduling.models import Job, Window


class MovementSerializer(serializers.ModelSerializer[Movement]):
    cluster = ClusterField()
    period = serializers.CharField()
    source = PeriodAccountField(allow_null=True, help_text="Null for unallocated capacity, and for a refund.")  # type: ignore[assignment]
    target = PeriodAccountField()
    actor = UserField()

    class Meta:
        model = Movement
        exclude = ["phase", "slack_gpu_seconds"]


class NewMovementSerializer(Input):
    kind = serializers.ChoiceField([kind.value for kind in movements.OFFERED])
    cluster = ClusterField()
    period = PeriodField()
    source = AccountField(
        allow_null=True, help_text="A project, a parent for its reserve, or null for unallocated capacity."
    )  # type: ignore[assignment]
    target = AccountField(required=False, help_text="Not needed for giving back.")
    gpu_hours = GpuHoursField(source="gpu_seconds")
    ends_at = MomentField(required=False, help_text="For a loan or a top-up.")
    reason = reason_field(required=True)


class RefundSerializer(Input):
    job = serializers.IntegerField(required=False, min_value=1, max_value=MAX_ID, help_text="One that has ended.")
    window = serializers.IntegerField(required=False, min_value=1, max_value=MAX_ID, help_text="In place of a job.")
    gpu_hours = GpuHoursField(required=False, source="gpu_seconds", help_text="Left out: all that it has cost.")
    reason = reason_field(required=True)


class MovementFilter(django_filters.FilterSet):  # type: ignore[misc]
    kind = django_filters.ChoiceFilter(choices=Movement.Kind.choices)
    cluster = django_filters.CharFilter("cluster__name", "iexact")
    period = django_filters.CharFilter("period__name", "iexact")
    source = PeriodAccountFilter("source")
    target = PeriodAccountFilter("target")


class MovementViewSet(viewsets.ReadOnlyModelViewSet[Movement]):
    queryset = Movement.objects.select_related("cluster", "period", "source", "target", "actor")
    serializer_class = MovementSerializer
    filterset_class = MovementFilter
    lookup_value_regex = r"\d{1,18}"

    @extend_schema(request=NewMovementSerializer, responses={201: MovementSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """For a manager of every account whose total shrinks."""
        movement = movements.move_hours(actor=actor(request), **NewMovementSerializer.read(request))
        return Response(MovementSerializer(movement).data, status=201)

    @extend_schema(request=RefundSerializer, responses={201: MovementSerializer(many=True)})
    @action(detail=False, methods=["post"], pagination_class=None, filter_backends=[])
    @idempotent
    def refund(self, request: Request) -> Response:
        """For leadership and operators: refund a job that has ended, or what stood empty in an exclusive window."""
        data = RefundSerializer.read(request)
        if ("job" in data) == ("window" in data):
            raise Refusal("Name either a job or a window.", field="job")
        if "job" in data:
            made = refunds.refund(actor=actor(request), job=get_object_or_404(Job, pk=data.pop("job")), **data)
        else:
            window = get_object_or_404(Window, pk=data.pop("window"))
            made = refunds.refund_window(actor=actor(request), window=window, **data)
        return Response(MovementSerializer(made, many=True).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """For a manager of the project that has the hours: end a loan or a top-up now."""
        return Response(MovementSerializer(loans.end_early(actor=actor(request), movement=self.get_object())).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def repay(self, request: Request, pk: str) -> Response:
        """For a manager of the borrower: pay as much of the debt as its budget allows."""
        return Response(MovementSerializer(loans.repay(actor=actor(request), movement=self.get_object())).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def forgive(self, request: Request, pk: str) -> Response:
        """For a manager of the lender."""
        return Response(MovementSerializer(loans.forgive(actor=actor(request), movement=self.get_object())).data)
