"""Clusters: their nodes, contract and queue."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import clock
from budgets.access import Access
from budgets.models import Account
from governance.plans import edits
from governance.plans.publishing import publish_now
from portal.api.auth.authentication import actor
from portal.api.common.fields import AccountField, Input, MomentField, Output, reason_field
from portal.api.common.idempotency import idempotent
from portal.api.common.parsers import BoundedJSONParser
from portal.calendar_feed import path_for
from scheduling.clusters import contracts
from scheduling.clusters import inventory as clusters
from scheduling.clusters.occupancy import occupancy
from scheduling.clusters.window_occurrences import windows_during
from scheduling.launcher import leases
from scheduling.models import Cluster, Contract, Node, Override


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    is_stale = serializers.BooleanField()
    cycled_at = serializers.DateTimeField(source="engine_state.cycled_at", allow_null=True)
    cycle_ms = serializers.FloatField(source="engine_state.cycle_ms", help_text="How long the last cycle took.")
    typical_cycle_ms = serializers.FloatField(source="engine_state.typical_cycle_ms", help_text="Of the last 100.")
    slowest_cycle_ms = serializers.FloatField(source="engine_state.slowest_cycle_ms", help_text="Of the last 100.")

    class Meta:
        model = Cluster
        fields = [
            "name",
            "gpu_model",
            "gpus",
            "launcher",
            "heard_at",
            "is_observed",
            "is_stale",
            "cycled_at",
            "cycle_ms",
            "typical_cycle_ms",
            "slowest_cycle_ms",
            "pause_reason",
            "retired_at",
            "failing_since",
            "failure",
        ]


class ClusterQuerySerializer(Input):
    retired = serializers.BooleanField(default=False, help_text="List the retired clusters instead.")


class NewClusterSerializer(Input):
    name = serializers.CharField()
    gpu_model = serializers.CharField(default="", allow_blank=True, max_length=100)
    inventory = serializers.FileField(required=False, help_text="A Slurm or Kubernetes node listing, as a form upload.")
    nodes = serializers.IntegerField(required=False, help_text="Without a file: so many identical nodes.")
    gpus_per_node = serializers.IntegerField(default=8)


class ClusterChangeSerializer(Input):
    name = serializers.CharField(required=False, help_text="The old name goes on working.")
    gpu_model = serializers.CharField(required=False, allow_blank=True, max_length=100)


class NodeSerializer(serializers.ModelSerializer[Node]):
    labels = serializers.DictField(child=serializers.CharField())
    taints = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Node
        exclude = ["id", "cluster", "is_stopped"]


class DrainedNodeSerializer(NodeSerializer):
    empty_by = serializers.SerializerMethodField(help_text="If it drains from now on. Null: it has no job.")

    def get_empty_by(self, node: Node) -> datetime | None:
        return next((each.empty_by for each in occupancy(node.cluster).nodes if each.node == node), None)


class ContractSerializer(serializers.ModelSerializer[Contract]):
    class Meta:
        model = Contract
        fields = list(contracts.TERMS)


class ContractQuerySerializer(Input):
    account = AccountField(required=False, help_text="A path. Left out: the cluster's own terms.")


class ContractTermsSerializer(ContractQuerySerializer):
    def get_fields(self) -> dict[str, Any]:
        lifted = "With an account, null lifts its override."
        terms = {
            term: serializers.IntegerField(required=False, allow_null=True, help_text=lifted)
            for term in contracts.TERMS
        }
        return {**super().get_fields(), **terms}


class ContractChangeSerializer(ContractTermsSerializer):
    reason = reason_field()


class OverrideSerializer(serializers.ModelSerializer[Override]):
    account = AccountField()

    class Meta:
        model = Override
        fields = ["account", "term", "value"]


class CalendarQuerySerializer(Input):
    since = MomentField(default=clock.now)
    days = serializers.IntegerField(default=7, min_value=1, max_value=366)


class OpeningSerializer(Output):
    window = serializers.IntegerField()
    name = serializers.CharField()
    gpus = serializers.IntegerField()
    opens_at = serializers.DateTimeField()
    closes_at = serializers.DateTimeField()


class CalendarSerializer(Output):
    feed_path = serializers.CharField(help_text="Of your iCalendar feed, which needs no token.")
    openings = OpeningSerializer(many=True)


class ReasonSerializer(Input):
    reason = reason_field(required=True)


class FencedSerializer(Output):
    attempts_written_off = serializers.IntegerField()


NODE = OpenApiParameter("node", str, OpenApiParameter.PATH)


@extend_schema_view(list=extend_schema(parameters=[ClusterQuerySerializer]))
class ClusterViewSet(viewsets.ReadOnlyModelViewSet[Cluster]):
    serializer_class = ClusterSerializer
    parser_classes = [BoundedJSONParser, MultiPartParser]
    lookup_field = "name"
    pagination_class = None

    def get_queryset(self) -> QuerySet[Cluster]:
        found = Cluster.objects.select_related("engine_state").defer("engine_state__memory")
        if self.action == "list":
            return found.filter(retired_at__isnull=not ClusterQuerySerializer.read_query(self.request)["retired"])
        return found

    @extend_schema(request=NewClusterSerializer, responses={201: ClusterSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """For operators."""
        Access(actor(request)).require_operator()
        data = NewClusterSerializer.read(request)
        nodes = clusters.described(data.get("inventory"), data.get("nodes"), data["gpus_per_node"]).nodes
        cluster = clusters.create_cluster(
            actor=actor(request), name=data["name"], nodes=nodes, gpu_model=data["gpu_model"]
        )
        return Response(ClusterSerializer(cluster).data, status=201)

    @extend_schema(request=ClusterChangeSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        """For operators: rename it."""
        changes = ClusterChangeSerializer.read(request)
        cluster = clusters.change_cluster(actor=actor(request), cluster=self.get_object(), **changes)
        return Response(ClusterSerializer(cluster).data)

    @extend_schema(responses=NodeSerializer(many=True))
    @action(detail=True)
    def nodes(self, request: Request, name: str) -> Response:
        return Response(NodeSerializer(self.get_object().nodes.all(), many=True).data)

    @extend_schema(parameters=[NODE], request=ReasonSerializer, responses=DrainedNodeSerializer)
    @action(detail=True, methods=["put"], url_path="nodes/(?P<node>[^/]+)/drain")
    def drain(self, request: Request, name: str, node: str) -> Response:
        """For operators: start nothing more on a node, and give its jobs notice as their protection ends."""
        return self._set_drain(node, ReasonSerializer.read(request)["reason"])

    @extend_schema(parameters=[NODE], responses={200: DrainedNodeSerializer})
    @drain.mapping.delete
    def undrain(self, request: Request, name: str, node: str) -> Response:
        """For operators: return a drained node to service."""
        return self._set_drain(node, None)

    @extend_schema(parameters=[ContractQuerySerializer], responses=ContractSerializer)
    @action(detail=True)
    def contract(self, request: Request, name: str) -> Response:
        """The terms, as they apply to an account."""
        return self._contract_of(ContractQuerySerializer.read_query(request).get("account"))

    @extend_schema(request=ContractChangeSerializer, responses=ContractSerializer)
    @contract.mapping.patch
    def set_contract(self, request: Request, name: str) -> Response:
        """For leadership: publish a plan with just these terms."""
        terms, cluster = ContractChangeSerializer.read(request), self.get_object()
        reason, account = terms.pop("reason", ""), terms.pop("account", None)
        Access(actor(request)).require_leader()
        changes = edits.contract(cluster, terms, account)
        publish_now(actor=actor(request), title=f"Contract of {cluster}", edits=changes, reason=reason)
        return self._contract_of(account)

    @extend_schema(responses=OverrideSerializer(many=True))
    @action(detail=True)
    def overrides(self, request: Request, name: str) -> Response:
        """The terms that are different for an account and all below it."""
        overrides = self.get_object().overrides.select_related("account").order_by("account__path", "term")
        return Response(OverrideSerializer(overrides, many=True).data)

    @extend_schema(parameters=[CalendarQuerySerializer], responses=CalendarSerializer)
    @action(detail=True)
    def calendar(self, request: Request, name: str) -> Response:
        """When its windows are open."""
        query, cluster = CalendarQuerySerializer.read_query(request), self.get_object()
        spans = windows_during(cluster, query["since"], query["since"] + timedelta(days=query["days"]))
        openings = [
            {"window": window.pk, "name": window.name, "gpus": window.gpus, "opens_at": opens, "closes_at": closes}
            for window, opens, closes in sorted(spans, key=lambda span: span[1])
        ]
        return Response(CalendarSerializer({"feed_path": path_for(actor(request), cluster), "openings": openings}).data)

    @extend_schema(request=ReasonSerializer, responses=FencedSerializer)
    @action(detail=True, methods=["post"])
    def fence(self, request: Request, name: str) -> Response:
        """For operators: give up on a silent launcher, so that its jobs are queued again."""
        count = leases.fence_off(actor=actor(request), cluster=self.get_object(), **ReasonSerializer.read(request))
        return Response({"attempts_written_off": count})

    def _contract_of(self, account: Account | None) -> Response:
        found = contracts.Contracts(self.get_object())
        return Response(ContractSerializer(found.of(account.pk) if account else found.base).data)

    def _set_drain(self, name: str, reason: str | None) -> Response:
        node = get_object_or_404(self.get_object().nodes.all(), name=name)
        return Response(
            DrainedNodeSerializer(clusters.set_drain(actor=actor(self.request), node=node, reason=reason)).data
        )
