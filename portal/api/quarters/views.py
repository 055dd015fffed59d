"""API endpoints for quarters and their close."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import periods
from budgets.access import Access
from budgets.models import Period
from budgets.tree import Tree
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver, Policy, Settlement
from portal.api.auth.authentication import actor
from portal.api.quarters.serializers import (
    ClosePreviewSerializer,
    CloseSerializer,
    PeriodSerializer,
    SettlementSerializer,
)
from scheduling.models import Cluster

NAME = OpenApiParameter("name", str, OpenApiParameter.PATH, description="Such as 2027-Q1.")


class PeriodViewSet(viewsets.ViewSet):
    @extend_schema(responses=PeriodSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Every quarter so far, and those that can be planned."""
        return Response(PeriodSerializer(periods.known_periods(), many=True).data)


class ClosingViewSet(viewsets.ViewSet):
    lookup_field = "name"

    @extend_schema(parameters=[NAME, ClosePreviewSerializer], responses=SettlementSerializer)
    @action(detail=True)
    def close(self, request: Request, name: str) -> Response:
        """What closing the quarter would do. Once it is closed, what was done, with the adjustments since."""
        query = ClosePreviewSerializer.read_query(request)
        cluster, period = query.pop("cluster"), get_object_or_404(Period.objects.all(), name=name)
        if "policy" in query or query["cap_percent"] is not None:
            carry_over = CarryOver(query.get("policy", Policy.CAPPED), query["cap_percent"])
        else:
            carry_over = CarryOver.last_used()
        return _shown(Settlement(Tree.load(), period, carry_over), cluster)

    @extend_schema(parameters=[NAME], request=CloseSerializer, responses=SettlementSerializer)
    @close.mapping.post
    def make_close(self, request: Request, name: str) -> Response:
        """For leadership, once the quarter has ended. It cannot be undone."""
        Access(actor(request)).require_leader()
        data, period = CloseSerializer.read(request), get_object_or_404(Period.objects.all(), name=name)
        carry_over = CarryOver(data.pop("policy"), data.pop("cap_percent"))
        return _shown(close_quarter(actor=actor(request), period=period, carry_over=carry_over, **data))


def _shown(settlement: Settlement, cluster: Cluster | None = None) -> Response:
    names = ("period", "into", "carry_over", "closing", "split_attempts", "cautions", "endings", "total")
    facts: dict[str, Any] = {name: getattr(settlement, name) for name in names}
    return Response(SettlementSerializer(facts | {"accounts": settlement.lines(cluster).values()}).data)
