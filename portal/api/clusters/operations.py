"""What an operator sees of a cluster, and does to it."""

from functools import partial

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from budgets.tree import Tree
from portal.api.auth.authentication import actor
from portal.api.clusters import operation_serializers
from portal.api.clusters.views import NODE, ClusterSerializer, ReasonSerializer
from portal.api.common.idempotency import idempotent
from portal.cluster_retirement import bring_back, retire
from portal.dry_run import rehearsed
from scheduling.clusters import interventions, node_tests, windows
from scheduling.clusters.commitments import AHEAD, day_ahead
from scheduling.clusters.maintenance import Tolls, clear_from
from scheduling.clusters.occupancy import occupancy
from scheduling.models import Cluster, Node, Window


class OperationsViewSet(viewsets.GenericViewSet[Cluster]):
    queryset = Cluster.objects.all()
    lookup_field = "name"
    pagination_class = None

    @extend_schema(responses=operation_serializers.MapSerializer)
    @action(detail=True)
    def map(self, request: Request, name: str) -> Response:
        """How each node's GPUs are used now, by which jobs, and when it could be empty."""
        return Response(
            operation_serializers.MapSerializer(occupancy(self.get_object()), context={"tree": Tree.load()}).data
        )

    @extend_schema(responses=operation_serializers.TimelineSerializer)
    @action(detail=True)
    def timeline(self, request: Request, name: str) -> Response:
        """The next day's protection, holds, promises and windows."""
        now = occupancy(self.get_object(), AHEAD)
        return Response(
            operation_serializers.TimelineSerializer({"reservations": now.reservations, "steps": day_ahead(now)}).data
        )

    @extend_schema(responses=operation_serializers.TollSerializer(many=True))
    @action(detail=True)
    def maintenance(self, request: Request, name: str) -> Response:
        """What is planned, with the hours that it takes from each budget. It is opened and ended under `windows`."""
        tolls = Tolls(Tree.load(), self.get_object())
        return Response(operation_serializers.TollSerializer(map(tolls.of, tolls.planned), many=True).data)

    @extend_schema(
        request=operation_serializers.MaintenanceQuerySerializer,
        responses=operation_serializers.MaintenancePreviewSerializer,
    )
    @action(detail=True, methods=["post"], url_path="maintenance/preview")
    def preview_maintenance(self, request: Request, name: str) -> Response:
        """For operators: what maintenance would take. Nothing is saved."""
        Access(actor(request)).require_operator()
        terms, cluster = operation_serializers.MaintenanceQuerySerializer.read(request), self.get_object()
        kind, zone = Window.Kind.MAINTENANCE, settings.TIME_ZONE
        windows.check_terms(window := Window(cluster=cluster, name="Maintenance", kind=kind, time_zone=zone, **terms))
        toll, clear = Tolls(Tree.load(), cluster).of(window), clear_from(occupancy(cluster), window.nodes)
        return Response(operation_serializers.MaintenancePreviewSerializer({"toll": toll, "clear_from": clear}).data)

    @extend_schema(request=ReasonSerializer, responses=ClusterSerializer)
    @action(detail=True, methods=["put"])
    def pause(self, request: Request, name: str) -> Response:
        """For operators: start nothing more on the cluster. What runs goes on."""
        return self._set_pause(ReasonSerializer.read(request)["reason"])

    @extend_schema(responses={200: ClusterSerializer})
    @pause.mapping.delete
    def unpause(self, request: Request, name: str) -> Response:
        """For operators: let jobs start again."""
        return self._set_pause(None)

    @extend_schema(
        request=operation_serializers.EmergencyStopSerializer, responses=operation_serializers.DamageSerializer
    )
    @action(detail=True, methods=["post"], url_path="emergency-stop")
    @idempotent
    def emergency_stop(self, request: Request, name: str) -> Response:
        """For operators: kill work whatever its protection, and refund it. Drains the nodes, or pauses the cluster."""
        Access(actor(request)).require_operator()
        data, cluster = operation_serializers.EmergencyStopSerializer.read(request), self.get_object()
        nodes = data.get("nodes", [])
        if data["dry_run"]:
            damage = interventions.damage_of(cluster, nodes)
        else:
            damage = interventions.stop_in_emergency(
                actor=actor(request), cluster=cluster, nodes=nodes, reason=data["reason"]
            )
        return Response(operation_serializers.DamageSerializer(damage).data)

    @extend_schema(request=operation_serializers.RetireSerializer, responses=operation_serializers.RetirementSerializer)
    @action(detail=True, methods=["put"])
    def retirement(self, request: Request, name: str) -> Response:
        """For operators: retire a cluster on which nothing runs. Its history stays."""
        data = operation_serializers.RetireSerializer.read(request)
        retiring = partial(retire, actor=actor(request), cluster=self.get_object(), reason=data["reason"])
        return Response(
            operation_serializers.RetirementSerializer(rehearsed(retiring) if data["dry_run"] else retiring()).data
        )

    @extend_schema(responses={200: ClusterSerializer})
    @retirement.mapping.delete
    def bring_back(self, request: Request, name: str) -> Response:
        """For operators: put a retired cluster into service again, without hours or tokens."""
        return Response(ClusterSerializer(bring_back(actor=actor(request), cluster=self.get_object())).data)

    @extend_schema(parameters=[NODE], responses=operation_serializers.NodeTestSerializer(many=True))
    @action(detail=True, url_path="nodes/(?P<node>[^/]+)/tests")
    def tests(self, request: Request, name: str, node: str) -> Response:
        """A node's test jobs, the latest first."""
        tests = self._node(node).tests.select_related("job").order_by("-pk")
        return Response(operation_serializers.NodeTestSerializer(tests, many=True).data)

    @extend_schema(
        parameters=[NODE],
        request=operation_serializers.NewNodeTestSerializer,
        responses={201: operation_serializers.NodeTestSerializer},
    )
    @tests.mapping.post
    @idempotent
    def start_test(self, request: Request, name: str, node: str) -> Response:
        """For operators: run an uncharged job on a node that is drained and empty."""
        terms = operation_serializers.NewNodeTestSerializer.read(request)
        job = node_tests.start_test(actor=actor(request), node=self._node(node), **terms)
        return Response(operation_serializers.NodeTestSerializer(job.node_test).data, status=201)

    @extend_schema(parameters=[NODE], responses=operation_serializers.OutageSerializer(many=True))
    @action(detail=True, url_path="nodes/(?P<node>[^/]+)/outages")
    def outages(self, request: Request, name: str, node: str) -> Response:
        """When a node was out of service, the latest first."""
        return Response(
            operation_serializers.OutageSerializer(self._node(node).outages.order_by("-pk"), many=True).data
        )

    def _node(self, name: str) -> Node:
        return get_object_or_404(self.get_object().nodes.all(), name=name)

    def _set_pause(self, reason: str | None) -> Response:
        cluster = interventions.set_pause(actor=actor(self.request), cluster=self.get_object(), reason=reason)
        return Response(ClusterSerializer(cluster).data)
