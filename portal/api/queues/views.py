"""API endpoints for a cluster's queue and its fair-share scores."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from budgets.tree import Tree
from portal.api.common.fields import AccountField, Input, Output
from portal.api.jobs.serializers import WaitingSerializer
from scheduling.analytics import fair_share
from scheduling.clusters.inventory import find_cluster
from scheduling.cycle import queue_status

MOST_WAITING = 1000


class QueueQuerySerializer(Input):
    account = AccountField(required=False)
    limit = serializers.IntegerField(default=MOST_WAITING, min_value=1, max_value=MOST_WAITING)
    offset = serializers.IntegerField(default=0, min_value=0, max_value=10**9)


class QueueSerializer(Output):
    next = serializers.URLField(allow_null=True)
    results = WaitingSerializer(many=True)


class ShareSerializer(Output):
    account = AccountField()
    rank = serializers.IntegerField(help_text="Among the accounts beside it. The first is served first.")
    score = serializers.FloatField(source="score.value", allow_null=True, help_text="1 is on pace. Null: no budget.")
    used_gpu_seconds = serializers.IntegerField(
        source="score.used_gpu_seconds", help_text="Halved for each day of age."
    )
    protected_gpu_seconds = serializers.IntegerField(
        source="score.protected_gpu_seconds", help_text="The part of its unused protection that counts in the score."
    )
    entitled_gpu_seconds = serializers.IntegerField(source="score.entitled_gpu_seconds", help_text="Faded alike.")
    held_gpus = serializers.IntegerField(source="score.held_gpus")
    free_gpus = serializers.IntegerField(source="score.free_gpus")
    entitled_gpus = serializers.FloatField(source="score.entitled_gpus")
    explanation = serializers.CharField()


class QueueView(APIView):
    @extend_schema(parameters=[QueueQuerySerializer], responses=QueueSerializer, operation_id="queue_list")
    def get(self, request: Request, name: str) -> Response:
        """The waiting jobs in the engine's order, with what each waits for and when it should start."""
        cluster, asked = find_cluster(name), QueueQuerySerializer.read_query(request)
        start, end = asked["offset"], asked["offset"] + asked["limit"]
        part = list(queue_status.queue_below(cluster, asked.get("account"))[start : end + 1])
        more = replace_query_param(request.build_absolute_uri(), "offset", end) if part[end - start :] else None
        results = queue_status.with_jobs(cluster, part[: end - start])
        return Response(QueueSerializer({"next": more, "results": results}).data)


class SharesView(APIView):
    @extend_schema(responses=ShareSerializer(many=True), operation_id="shares_list")
    def get(self, request: Request, name: str) -> Response:
        """Every account's fair-share score, with the figures that make it."""
        tree = Tree.load()
        shares = fair_share.FairShareRanking(find_cluster(name), tree)
        return Response(ShareSerializer([shares[each] for each in tree.in_order], many=True).data)
