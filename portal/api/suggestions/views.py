"""API endpoints for suggested plans."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from budgets.errors import Refusal
from planning.suggestions import Suggestion, SuggestionRules, draft_suggestion
from portal.api.auth.authentication import actor
from portal.api.common.idempotency import idempotent
from portal.api.plans.serializers import PlanSerializer
from portal.api.suggestions.serializers import SuggestedDraftSerializer, SuggestionQuerySerializer, SuggestionSerializer


def _by_account(data: dict[str, Any], name: str) -> dict[int, int]:
    figures = {line["account"].pk: line["gpu_hours"] for line in data[name]}
    if len(figures) < len(data[name]):
        raise Refusal("An account is named twice.", field=name)
    return figures


def _arguments(data: dict[str, Any]) -> dict[str, Any]:
    floors, locks = _by_account(data, "floors"), _by_account(data, "locks")
    rules = SuggestionRules(data["floor_gpu_hours"], floors, locks, data["reserve_percent"], data["keep_totals"])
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
