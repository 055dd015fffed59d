"""API endpoints for search."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal import search
from portal.api.search.serializers import HitSerializer, SearchQuerySerializer


class SearchView(APIView):
    @extend_schema(parameters=[SearchQuerySerializer], responses=HitSerializer(many=True))
    def get(self, request: Request) -> Response:
        """Jobs, people, accounts, clusters and nodes, by a part of their name. Exact matches come first."""
        return Response(HitSerializer(search.search(SearchQuerySerializer.read_query(request)["q"]), many=True).data)
