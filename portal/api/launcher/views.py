"""What a launcher calls. Its token says which cluster it drives, and reaches no other."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from launchers.inventory import Health, NodeReport
from launchers.protocol import MAX_EVENTS, MAX_LOG_CHARS, Event, EventKind
from portal.api.auth.authentication import BearerAuthentication, IsLauncher
from portal.api.clusters.views import NodeSerializer
from portal.api.common.fields import MAX_ID, Input, MomentField, Output, texts_field
from portal.api.launcher.arrivals import (
    ActivitiesSerializer,
    RollCallAnswerSerializer,
    RollCallSerializer,
    ShareField,
    UsesSerializer,
)
from portal.auth import attempt_tokens
from portal.models import Token
from scheduling.accounting.outside_use import reports
from scheduling.clusters import idleness
from scheduling.clusters.inventory import MAX_NODES
from scheduling.jobs import environments
from scheduling.launcher import arrivals, feed, leases
from scheduling.launcher import events as attempt_events
from scheduling.launcher.account_mappings import Payers
from scheduling.models import Cluster, Decision, Job, Node

LONGEST_WAIT_S = 25


class LabelsField(serializers.DictField):
    """A node has dozens of labels, and a field for each would take most of an inventory's time."""

    child = serializers.CharField(allow_blank=True, trim_whitespace=False)

    def run_child_validation(self, data: dict[str, Any]) -> dict[str, Any]:
        is_plain = all(isinstance(value, str) for value in data.values()) and "".join(data.values()).isprintable()
        return data if is_plain else dict(super().run_child_validation(data))


class NodeReportSerializer(Input):
    name = serializers.CharField(max_length=253)
    gpus = serializers.IntegerField()
    gpu_model = serializers.CharField(required=False, allow_blank=True)
    foreign_gpus = serializers.IntegerField(required=False, help_text="Held by work that Tranche did not start.")
    cpu_millis = serializers.IntegerField(required=False, allow_null=True)
    memory_mib = serializers.IntegerField(required=False, allow_null=True)
    health = serializers.ChoiceField([health.value for health in Health], default=Health.HEALTHY.value)
    health_reason = serializers.CharField(required=False, allow_blank=True)
    rack = serializers.CharField(required=False, allow_blank=True)
    labels = LabelsField(required=False)
    taints = texts_field(most=100, length=400)
    gpu_parts = serializers.DictField(
        child=ShareField(), required=False, help_text="For each resource that is a part of a GPU, what part one is."
    )

    def validate(self, attrs: dict[str, Any]) -> NodeReport:
        return NodeReport.from_json(attrs)


class InventoryReportSerializer(Input):
    launcher = serializers.CharField(max_length=100, help_text="What it is, for operators to see.")
    epoch = serializers.IntegerField(allow_null=True, help_text="Null takes a new lease, and fences off the last.")
    only_observes = serializers.BooleanField(default=False, help_text="It meters use, and carries out no decisions.")
    only_changes = serializers.BooleanField(default=False, help_text="The nodes that are left out stay as they are.")
    nodes = serializers.ListField(
        child=NodeReportSerializer(), max_length=MAX_NODES, default=None, help_text="Left out: only a heartbeat."
    )


class OutOfServiceSerializer(Output):
    node = serializers.CharField()
    reason = serializers.CharField()
    is_empty = serializers.BooleanField(help_text="It is ready for repair.")


class LeaseSerializer(Output):
    cluster = serializers.CharField()
    epoch = serializers.IntegerField()
    out_of_service = OutOfServiceSerializer(many=True)


class InventorySerializer(Output):
    cluster = serializers.CharField(help_text="The name under which it was added. It never changes.")
    name = serializers.CharField(help_text="What it is called today.")
    identity = serializers.CharField(help_text="Attempts are numbered within it.")
    nodes = NodeSerializer(many=True)


class WorkSerializer(serializers.ModelSerializer[Job]):
    """A job, as its launcher needs it."""

    owner = serializers.CharField(source="owner.username")
    project = serializers.CharField(source="project.path")
    command = serializers.ListField(child=serializers.CharField())
    environment = serializers.SerializerMethodField(help_text="Only in the start of an attempt that has not ended.")
    mounts = serializers.ListField(child=serializers.CharField())
    scopes = serializers.SerializerMethodField(help_text="Those that are mapped to its project, the nearest first.")

    class Meta:
        model = Job
        fields = [
            *("id", "name", "owner", "project", "job_class", "replicas", "gpus_per_replica", "min_runtime_s"),
            *("cpu_millis", "memory_mib", "resumable", "image", "command", "environment", "mounts"),
            *("key", "labels", "tolerations", "scopes"),
        ]

    def get_environment(self, job: Job) -> dict[str, str]:
        return environments.for_launcher(self.context["decision"])

    def get_scopes(self, job: Job) -> list[str]:
        if "payers" not in self.context:
            self.context["payers"] = Payers(self.context["cluster"])
        return list(self.context["payers"].scopes_of(job.project_id))


class FeedEntrySerializer(serializers.ModelSerializer[Decision]):
    job = WorkSerializer(source="attempt.job")
    nodes = serializers.ListField(source="attempt.nodes", child=serializers.CharField(), help_text="One per replica.")
    notice_s = serializers.IntegerField(source="attempt.notice_s", help_text="How long it has to leave after notice.")
    attempt_token = serializers.SerializerMethodField(help_text="In a start: for the job, to report its checkpoints.")

    class Meta:
        model = Decision
        fields = [
            *("position", "kind", "at", "attempt", "job", "nodes", "notice_s", "reason_code", "reason", "numbers"),
            "attempt_token",
        ]

    def to_representation(self, instance: Decision) -> dict[str, Any]:
        self.context["decision"] = instance
        return super().to_representation(instance)

    def get_attempt_token(self, decision: Decision) -> str:
        return attempt_tokens.token_of(decision.attempt) if decision.kind == Decision.Kind.START else ""


class FeedQuerySerializer(Input):
    epoch = serializers.IntegerField()
    after = serializers.IntegerField(min_value=0, help_text="The last position that has been carried out.")
    wait_s = serializers.IntegerField(min_value=0, max_value=LONGEST_WAIT_S, default=0)


class FeedSerializer(Output):
    decisions = FeedEntrySerializer(many=True)


class EventSerializer(Input):
    attempt = serializers.IntegerField(min_value=1, max_value=MAX_ID)
    kind = serializers.ChoiceField([kind.value for kind in EventKind], help_text="`lost` attests a node's fault.")
    at = MomentField()
    started_at = MomentField(required=False, allow_null=True, help_text="On every event after the start.")
    interrupted = serializers.BooleanField(required=False, help_text="It ended because it was told to leave.")
    exit_code = serializers.IntegerField(required=False, allow_null=True, min_value=-(2**31), max_value=2**31 - 1)
    message = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    log = serializers.CharField(required=False, allow_blank=True, max_length=MAX_LOG_CHARS, trim_whitespace=False)
    connect = serializers.CharField(required=False, allow_blank=True, max_length=2000)
    native_id = serializers.CharField(
        required=False, allow_blank=True, max_length=100, help_text="Its id in the cluster's own accounting."
    )

    def validate(self, attrs: dict[str, Any]) -> Event:
        return Event(kind=EventKind(attrs.pop("kind")), **attrs)


class EventBatchSerializer(Input):
    epoch = serializers.IntegerField()
    sent_at = MomentField(help_text="The launcher's clock now, from which its offset is measured.")
    events = serializers.ListField(child=EventSerializer(), max_length=MAX_EVENTS)


class EventReceiptSerializer(Output):
    unknown_attempts = serializers.ListField(child=serializers.IntegerField())


class RunningSerializer(Input):
    epoch = serializers.IntegerField()
    running = serializers.ListField(child=serializers.IntegerField(), help_text="The attempts that really run.")


class ReconciliationSerializer(Output):
    position = serializers.IntegerField(help_text="Read the feed after this.")
    decisions = FeedEntrySerializer(many=True, help_text="Carry these out first; some may have been already.")
    stop = serializers.ListField(child=serializers.IntegerField(), help_text="Attempts that must not run.")


class LauncherViewSet(viewsets.ViewSet):
    authentication_classes = [BearerAuthentication]
    permission_classes = [IsLauncher]

    @property
    def cluster(self) -> Cluster:
        assert isinstance(self.request.auth, Token)
        assert self.request.auth.cluster
        return self.request.auth.cluster

    @extend_schema(responses=InventorySerializer)
    @action(detail=False)
    def inventory(self, request: Request) -> Response:
        """The nodes that the cluster is known to have."""
        nodes = self.cluster.nodes.exclude(health=Node.Health.MISSING)
        names = {"cluster": self.cluster.first_name, "name": self.cluster.name, "identity": self.cluster.identity}
        return Response(InventorySerializer({**names, "nodes": nodes}).data)

    @extend_schema(request=InventoryReportSerializer, responses=LeaseSerializer)
    @inventory.mapping.put
    def report_inventory(self, request: Request) -> Response:
        """Report every node. This is also the heartbeat and the lease: call it every few seconds."""
        cluster = leases.report_inventory(self.cluster, **InventoryReportSerializer.read(request))
        return Response(
            LeaseSerializer(
                {"cluster": cluster, "epoch": cluster.epoch, "out_of_service": leases.out_of_service(cluster)}
            ).data
        )

    @extend_schema(parameters=[FeedQuerySerializer], responses=FeedSerializer)
    @action(detail=False)
    def decisions(self, request: Request) -> Response:
        """The ordered feed after a position, waiting for an entry if there is none. It can be read again at will."""
        decisions = feed.wait_for(self.cluster, **FeedQuerySerializer.read_query(request))
        environments.withdraw_starts_without_key(self.cluster, decisions)
        return Response(FeedSerializer({"decisions": decisions}, context={"cluster": self.cluster}).data)

    @extend_schema(request=EventBatchSerializer, responses=EventReceiptSerializer)
    @action(detail=False, methods=["post"])
    def events(self, request: Request) -> Response:
        """Say what has happened to attempts. Events are safe when repeated, late or out of order."""
        return Response(
            {"unknown_attempts": attempt_events.record_events(self.cluster, **EventBatchSerializer.read(request))}
        )

    @extend_schema(request=RunningSerializer, responses=ReconciliationSerializer)
    @action(detail=False, methods=["post"])
    def reconcile(self, request: Request) -> Response:
        """After a restart, and after posting all events: compare what really runs with what should."""
        found = leases.reconcile(self.cluster, **RunningSerializer.read(request))
        environments.withdraw_starts_without_key(self.cluster, found.decisions)
        return Response(ReconciliationSerializer(found, context={"cluster": self.cluster}).data)

    @extend_schema(request=RollCallSerializer, responses=RollCallAnswerSerializer)
    @action(detail=False, methods=["post"])
    def jobs(self, request: Request) -> Response:
        """Register jobs that were born in the cluster, and withdraw those that have left it. Safe when repeated."""
        return Response(
            RollCallAnswerSerializer(arrivals.report(self.cluster, **RollCallSerializer.read(request))).data
        )

    @extend_schema(request=UsesSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def uses(self, request: Request) -> Response:
        """Report work that Tranche did not start. Each run is charged once, however often it is reported."""
        reports.report(self.cluster, **UsesSerializer.read(request))
        return Response(status=204)

    @extend_schema(request=ActivitiesSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def activity(self, request: Request) -> Response:
        """One reading of the whole cluster's GPUs. An attempt that is left out does not count as idle."""
        idleness.record(self.cluster, **ActivitiesSerializer.read(request))
        return Response(status=204)
