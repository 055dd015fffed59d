from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from budgets.tree import Tree
from governance.models import Round
from governance.requests import rounds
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
    def get_clusters(self, round_: Round) -> Any:
        return TallySerializer(rounds.round_totals(round_, Tree.load()), many=True).data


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
