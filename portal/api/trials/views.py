"""API endpoints for trials, which simulate a plan on recorded demand."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Refusal
from planning import trials
from planning.models import Trial
from planning.what_if import LargeRun, WhatIf
from portal.api.auth.authentication import actor
from portal.api.common.idempotency import idempotent
from portal.api.trials.serializers import NewTrialSerializer, TrialResultSerializer, TrialSerializer
from portal.filters import TrialFilter


def _what_if(nodes: int, demand: list[dict[str, Any]], run: dict[str, Any] | None) -> WhatIf:
    percents = {line["account"].pk: line["percent"] for line in demand}
    if len(percents) < len(demand):
        raise Refusal("An account is named twice.", field="demand")
    return WhatIf(nodes, percents, LargeRun(**run | {"project": run["project"].pk}) if run else None)


@extend_schema_view(retrieve=extend_schema(responses=TrialResultSerializer))
class TrialViewSet(viewsets.ReadOnlyModelViewSet[Trial]):
    """A replay of a cluster's recorded demand under other plans, hardware or demand. It changes nothing."""

    queryset = Trial.objects.select_related("author", "cluster", "period").prefetch_related("plans")
    serializer_class = TrialSerializer
    filterset_class = TrialFilter

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """With its results so far. Ask again until it is neither queued nor running."""
        return Response(TrialResultSerializer(self.get_object()).data)

    @extend_schema(request=NewTrialSerializer, responses={201: TrialSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        data = NewTrialSerializer.read(request)
        what_if = _what_if(data.pop("nodes"), data.pop("demand"), data.pop("large_run", None))
        return Response(TrialSerializer(trials.start_trial(actor=actor(request), what_if=what_if, **data)).data, 201)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        return Response(TrialSerializer(trials.cancel_trial(actor=actor(request), trial=self.get_object())).data)
