"""The requests and answers of the operator's calls."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from portal.api.common.fields import AccountField, Input, MomentField, Output, reason_field, texts_field
from scheduling.clusters import node_tests
from scheduling.clusters.inventory import MAX_NODES
from scheduling.clusters.occupancy import Holding, NodeUse, Occupancy, Use
from scheduling.clusters.reservations import Kind
from scheduling.models import Outage

_USES = f"GPUs by use: {', '.join(Use)}."


class MappedNodeSerializer(Output):
    """For the schema. `MapSerializer` writes these by hand, since there may be thousands."""

    name = serializers.CharField()
    rack = serializers.CharField()
    state = serializers.CharField(help_text="healthy, draining, down, missing or maintenance.")
    reason = serializers.CharField(help_text="Why it is out of service.")
    gpus = serializers.DictField(child=serializers.IntegerField(), help_text=_USES)
    jobs = serializers.ListField(child=serializers.IntegerField())
    empty_by = serializers.DateTimeField(allow_null=True, help_text="If it drains from now on. Null: it has no job.")


class HoldingSerializer(Output):
    job = serializers.IntegerField()
    project = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField(), help_text="One for each replica.")
    gpus_per_replica = serializers.IntegerField()
    use = serializers.CharField()
    protected_until = serializers.DateTimeField(allow_null=True)
    leaves_by = serializers.DateTimeField(help_text="If it is told to as soon as it may be.")
    idle_gpus = serializers.IntegerField(allow_null=True, help_text="Null without a recent reading.")


class MapSerializer(Output):
    gpus = serializers.DictField(child=serializers.IntegerField(), help_text=_USES)
    scattered_gpus = serializers.IntegerField(help_text="Fragmentation: idle GPUs on partly used nodes.")
    measured_gpus = serializers.IntegerField(help_text="Held GPUs with a recent reading.")
    held_idle_gpus = serializers.IntegerField(help_text="Those of them that are idle.")
    nodes = serializers.SerializerMethodField()
    jobs = serializers.SerializerMethodField()

    @extend_schema_field(MappedNodeSerializer(many=True))
    def get_nodes(self, occupancy: Occupancy) -> list[dict[str, Any]]:
        return [self._node(each) for each in occupancy.nodes]

    @extend_schema_field(HoldingSerializer(many=True))
    def get_jobs(self, occupancy: Occupancy) -> list[dict[str, Any]]:
        return [self._job(each) for each in occupancy.holdings]

    def _node(self, each: NodeUse) -> dict[str, Any]:
        names = {"name": each.node.name, "rack": each.node.rack, "state": each.state, "reason": each.reason}
        return names | {"gpus": +each.gpus, "jobs": [held.job_id for held in each.holdings], "empty_by": each.empty_by}

    def _job(self, each: Holding) -> dict[str, Any]:
        same = ("nodes", "gpus_per_replica", "use", "protected_until", "leaves_by", "idle_gpus")
        project = self.context["tree"].get(each.project_id).path
        return {"job": each.job_id, "project": project} | {name: getattr(each, name) for name in same}


class ReservationSerializer(Output):
    kind = serializers.CharField(help_text=f"One of {', '.join(Kind)}.")
    name = serializers.CharField()
    job = serializers.IntegerField(source="job_id", allow_null=True)
    window = serializers.IntegerField(source="window.pk", allow_null=True)
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField()
    gpus = serializers.IntegerField()
    nodes = serializers.DictField(child=serializers.IntegerField(), help_text="GPUs by node.")


class CommitmentsSerializer(Output):
    at = serializers.DateTimeField()
    protected_gpus = serializers.IntegerField()
    maintenance_gpus = serializers.IntegerField()
    promised_gpus = serializers.IntegerField()
    window_gpus = serializers.IntegerField()
    open_gpus = serializers.IntegerField(help_text="Idle, or held by work that can be preempted.")


class TimelineSerializer(Output):
    reservations = ReservationSerializer(many=True)
    steps = CommitmentsSerializer(many=True, help_text="One for each quarter of an hour.")


class BudgetLossSerializer(Output):
    account = AccountField()
    gpu_seconds = serializers.IntegerField()
    budget_gpu_seconds = serializers.IntegerField()


class TollSerializer(Output):
    window = serializers.IntegerField(source="window.pk", allow_null=True)
    gpu_seconds = serializers.IntegerField(help_text="What the cluster loses from now on.")
    from_budgets_gpu_seconds = serializers.IntegerField()
    losses = BudgetLossSerializer(many=True, help_text="Each account with all below it.")


class MaintenanceQuerySerializer(Input):
    nodes = texts_field(most=MAX_NODES, length=253)
    starts_at = MomentField()
    ends_at = MomentField()
    recurrence = serializers.CharField(required=False, allow_blank=True, max_length=200)


class MaintenancePreviewSerializer(Output):
    toll = TollSerializer()
    clear_from = serializers.DateTimeField(help_text="When all protection granted or promised there has run out.")


class EmergencyStopSerializer(Input):
    nodes = texts_field(most=MAX_NODES, length=253)
    whole_cluster = serializers.BooleanField(default=False)
    reason = reason_field(required=True)
    dry_run = serializers.BooleanField(default=False, help_text="Only say what it would do.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if bool(attrs.get("nodes")) == attrs["whole_cluster"]:
            raise serializers.ValidationError({"nodes": "Either name some nodes, or set whole_cluster."})
        return attrs


class CasualtySerializer(Output):
    job = serializers.IntegerField(source="attempt.job_id")
    resumable = serializers.BooleanField(source="attempt.job.resumable")
    refund_gpu_seconds = serializers.IntegerField()


class DamageSerializer(Output):
    gpus = serializers.IntegerField()
    refund_gpu_seconds = serializers.IntegerField(help_text="As of now. Each is refunded when its end is reported.")
    jobs = CasualtySerializer(source="casualties", many=True)
    launcher_is_silent = serializers.BooleanField(help_text="The stop is then not confirmed until it is back.")


class RetireSerializer(Input):
    reason = reason_field(required=True)
    dry_run = serializers.BooleanField(default=False, help_text="Only say what it would do.")


class RetirementSerializer(Output):
    cancelled_jobs = serializers.ListField(child=serializers.IntegerField())
    moved_jobs = serializers.ListField(child=serializers.IntegerField(), help_text="Left with their other clusters.")
    windows = serializers.ListField(child=serializers.CharField(), help_text="Cancelled.")
    loans = serializers.ListField(child=serializers.IntegerField(), help_text="Ended, as are top-ups.")
    requests = serializers.ListField(child=serializers.IntegerField(), help_text="Lapsed.")
    tokens = serializers.ListField(child=serializers.CharField(), help_text="Revoked.")
    lapsed_gpu_seconds = serializers.IntegerField()


class NewNodeTestSerializer(Input):
    command = serializers.ListField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False), max_length=1000
    )
    image = serializers.CharField(default="", allow_blank=True, max_length=500)
    limit_s = serializers.IntegerField(default=node_tests.DEFAULT_LIMIT_S)


class NodeTestSerializer(Output):
    job = serializers.IntegerField(source="job_id")
    state = serializers.CharField(source="job.state", help_text="Its job's; `completed` is a pass.")
    end_reason = serializers.CharField(source="job.end_reason")
    submitted_at = serializers.DateTimeField(source="job.submitted_at")
    limit_s = serializers.IntegerField()


class OutageSerializer(Output):
    began_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    reason = serializers.CharField()
    needed_a_person = serializers.SerializerMethodField()

    def get_needed_a_person(self, outage: Outage) -> bool:
        return outage.kind == Outage.Kind.ATTENDED
