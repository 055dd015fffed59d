"""API endpoints for rounds, in which a quarter's requests are decided together."""

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Refusal
from governance.models import Round
from governance.requests import rounds
from portal.api.auth.authentication import actor
from portal.api.rounds.serializers import (
    NewRoundSerializer,
    RoundDecisionSerializer,
    RoundSerializer,
    TalliedRoundSerializer,
)


class RoundViewSet(viewsets.ReadOnlyModelViewSet[Round]):
    queryset = Round.objects.select_related("period", "plan")

    def get_serializer_class(self) -> type[RoundSerializer]:
        return RoundSerializer if self.action == "list" else TalliedRoundSerializer

    @extend_schema(request=NewRoundSerializer, responses={200: TalliedRoundSerializer})
    def create(self, request: Request) -> Response:
        """For leadership: open a quarter's round, or move its deadline."""
        round_ = rounds.set_round(actor=actor(request), **NewRoundSerializer.read(request))
        return Response(TalliedRoundSerializer(round_).data)

    @extend_schema(request=RoundDecisionSerializer)
    @action(detail=True, methods=["post"])
    def decide(self, request: Request, pk: str) -> Response:
        """For leadership: decide many requests, all or none. The grants go into the round's draft plan."""
        data = RoundDecisionSerializer.read(request)
        amounts = {each["request"]: each["gpu_hours"] for each in data["grants"]}
        if len(amounts) < len(data.pop("grants")):
            raise Refusal("A request is listed twice.", field="grants")
        round_ = rounds.decide_round(actor=actor(request), round_=self.get_object(), amounts=amounts, **data)
        return Response(TalliedRoundSerializer(round_).data)
