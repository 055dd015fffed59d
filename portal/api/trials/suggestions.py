"""Suggested budgets: looking at them, and making them a draft."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from budgets.errors import Refusal
from governance.plans.drafts import MAX_CHANGES
from planning.suggestions import RESERVE_PERCENT, Rules, Suggestion, draft_suggestion
from portal.api.auth.authentication import actor
from portal.api.common.fields import AccountField, ClusterField, GpuHoursField, Input, Output, PeriodField
from portal.api.common.idempotency import idempotent
from portal.api.plans.views import PlanSerializer
from portal.api.trials.views import PlanField


class SuggestionRuleSerializer(Input):
    account = AccountField()
    gpu_hours = GpuHoursField()


class SuggestionQuerySerializer(Input):
    period = PeriodField()
    cluster = ClusterField()
    account = AccountField(required=False, help_text="The lab or a programme; left out, the first that you manage.")
    floor_gpu_hours = GpuHoursField(default=0, help_text="For every project.")
    floors = serializers.ListField(child=SuggestionRuleSerializer(), default=list, max_length=MAX_CHANGES)
    locks = serializers.ListField(child=SuggestionRuleSerializer(), default=list, max_length=MAX_CHANGES)
    reserve_percent = serializers.IntegerField(default=RESERVE_PERCENT, help_text="Left unallocated.")
    keep_totals = serializers.BooleanField(default=True, help_text="A programme whose total is set counts as locked.")


class SuggestedDraftSerializer(SuggestionQuerySerializer):
    plan = PlanField(required=False, help_text="The draft to put it into; left out, a new one.")


class SuggestedLineSerializer(Output):
    account = AccountField()
    before_gpu_seconds = serializers.IntegerField()
    gpu_seconds = serializers.IntegerField()
    reason = serializers.CharField()


class SuggestionSerializer(Output):
    whole_gpu_seconds = serializers.IntegerField(help_text="All that there is to divide.")
    unallocated_gpu_seconds = serializers.IntegerField()
    use_since = serializers.DateTimeField(source="evidence.since", allow_null=True)
    use_until = serializers.DateTimeField(source="evidence.until", allow_null=True)
    lines = SuggestedLineSerializer(many=True)


def _by_account(data: dict[str, Any], name: str) -> dict[int, int]:
    figures = {line["account"].pk: line["gpu_hours"] for line in data[name]}
    if len(figures) < len(data[name]):
        raise Refusal("An account is named twice.", field=name)
    return figures


def _arguments(data: dict[str, Any]) -> dict[str, Any]:
    floors, locks = _by_account(data, "floors"), _by_account(data, "locks")
    rules = Rules(data["floor_gpu_hours"], floors, locks, data["reserve_percent"], data["keep_totals"])
    return {"period": data["period"], "cluster": data["cluster"], "rules": rules, "top": data.get("account")}


class SuggestionViewSet(viewsets.ViewSet):
    """Budgets on one cluster, from recent use, unmet demand and open requests, with a reason for each line."""

    @extend_schema(request=SuggestionQuerySerializer, responses=SuggestionSerializer)
    @action(detail=False, methods=["post"])
    def preview(self, request: Request) -> Response:
        """Nothing is stored."""
        arguments = _arguments(SuggestionQuerySerializer.read(request))
        return Response(SuggestionSerializer(Suggestion(Access(actor(request)), **arguments)).data)

    @extend_schema(request=SuggestedDraftSerializer, responses={201: PlanSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Put it into a draft."""
        data = SuggestedDraftSerializer.read(request)
        plan = draft_suggestion(actor=actor(request), plan=data.get("plan"), **_arguments(data))
        return Response(PlanSerializer(plan).data, 201)
