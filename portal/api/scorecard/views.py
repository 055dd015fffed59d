"""API endpoints for the scorecard: owed hours delivered, waits and preemptions."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from budgets.tree import Tree
from portal.api.scorecard.serializers import ScorecardQuerySerializer, ScorecardSerializer
from scheduling.analytics.scorecard import scorecard


class ScorecardView(APIView):
    @extend_schema(parameters=[ScorecardQuerySerializer], responses=ScorecardSerializer)
    def get(self, request: Request) -> Response:
        """Owed hours delivered, occupancy, waits, preemptions and repairs in a period."""
        query = ScorecardQuerySerializer.read_query(request)
        return Response(ScorecardSerializer(scorecard(Tree.load(), query["period"], query.get("cluster"))).data)
