"""Quarterly rounds of requests."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Refusal
from budgets.tree import Tree
from governance.models import Round
from governance.requests import rounds
from portal.api.auth.authentication import actor
from portal.api.common.fields import (
    MAX_ID,
    ClusterField,
    GpuHoursField,
    Input,
    MomentField,
    Output,
    PeriodField,
    reason_field,
)


class RoundSerializer(serializers.ModelSerializer[Round]):
    period = serializers.CharField()
    takes_requests = serializers.BooleanField()

    class Meta:
        model = Round
        fields = ["id", "period", "deadline", "note", "takes_requests", "plan"]


class TallySerializer(Output):
    cluster = ClusterField()
    capacity_gpu_seconds = serializers.IntegerField(source="capacity")
    planned_gpu_seconds = serializers.IntegerField(source="planned", help_text="Budgeted, with the round's draft.")
    asked_gpu_seconds = serializers.IntegerField(source="asked")
    granted_gpu_seconds = serializers.IntegerField(source="granted")
    undecided_gpu_seconds = serializers.IntegerField(source="undecided")


class TalliedRoundSerializer(RoundSerializer):
    clusters = serializers.SerializerMethodField()

    class Meta(RoundSerializer.Meta):
        fields = [*RoundSerializer.Meta.fields, "clusters"]

    @extend_schema_field(TallySerializer(many=True))
    def get_clusters(self, called: Round) -> Any:
        return TallySerializer(rounds.tallies(called, Tree.load()), many=True).data


class NewRoundSerializer(Input):
    period = PeriodField()
    deadline = MomentField()
    note = reason_field()


class RoundGrantSerializer(Input):
    request = serializers.IntegerField(min_value=1, max_value=MAX_ID)
    gpu_hours = GpuHoursField(help_text="0 declines it.")


class RoundDecisionSerializer(Input):
    grants = serializers.ListField(child=RoundGrantSerializer(), max_length=10_000)
    reason = reason_field()


class RoundViewSet(viewsets.ReadOnlyModelViewSet[Round]):
    queryset = Round.objects.select_related("period", "plan")
    lookup_value_regex = r"\d{1,18}"

    def get_serializer_class(self) -> type[RoundSerializer]:
        return RoundSerializer if self.action == "list" else TalliedRoundSerializer

    @extend_schema(request=NewRoundSerializer, responses={200: TalliedRoundSerializer})
    def create(self, request: Request) -> Response:
        """For leadership: open a quarter's round, or move its deadline."""
        called = rounds.set_round(actor=actor(request), **NewRoundSerializer.read(request))
        return Response(TalliedRoundSerializer(called).data)

    @extend_schema(request=RoundDecisionSerializer)
    @action(detail=True, methods=["post"])
    def decide(self, request: Request, pk: str) -> Response:
        """For leadership: decide many requests, all or none. The grants go into the round's draft plan."""
        data = RoundDecisionSerializer.read(request)
        amounts = {each["request"]: each["gpu_hours"] for each in data["grants"]}
        if len(amounts) < len(data.pop("grants")):
            raise Refusal("A request is listed twice.", field="grants")
        called = rounds.decide_round(actor=actor(request), called=self.get_object(), amounts=amounts, **data)
        return Response(TalliedRoundSerializer(called).data)
