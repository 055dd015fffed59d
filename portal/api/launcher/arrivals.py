"""What a launcher says of the work in its cluster, beside the attempts' events."""

from typing import Any

from rest_framework import serializers

from launchers.protocol import MAX_EVENTS, Activity, Arrival, Payer, ScopeKind, Use
from portal.api.common.fields import MAX_ID, Input, MomentField, Output, mapping_field

MAX_PRESENT = 200_000


class Text(serializers.CharField):
    """What the cluster's users have typed is cut to fit, so that one job cannot have a whole call refused."""

    def __init__(self, most: int, **options: Any) -> None:
        super().__init__(required=False, allow_blank=True, **options)
        self.most = most

    def to_internal_value(self, data: Any) -> str:
        return "".join(filter(str.isprintable, super().to_internal_value(data)))[: self.most]


class ShareField(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        if not 0 < (share := super().to_internal_value(data)) <= 1:
            raise serializers.ValidationError("Give a number above 0, and at most 1.")
        return share


class PayerSerializer(Input):
    kind = serializers.ChoiceField([kind.value for kind in ScopeKind])
    scope = Text(253, help_text="The Slurm account or the namespace.")
    user = Text(150)
    project = Text(500)

    def validate(self, attrs: dict[str, Any]) -> Payer:
        return Payer(ScopeKind(attrs.pop("kind")), attrs.pop("scope", ""), **attrs)


class ArrivalSerializer(Input):
    key = serializers.CharField(max_length=400, help_text="The cluster's own name for it, which is never used again.")
    payer = PayerSerializer()
    name = Text(200)
    job_class = Text(40)
    replicas = serializers.IntegerField(required=False)
    gpus_per_replica = serializers.IntegerField(required=False)
    one_per_node = serializers.BooleanField(required=False, help_text="No two of its replicas may share a node.")
    min_runtime_s = serializers.IntegerField(required=False, allow_null=True, help_text="Null: the contract's default.")
    priority = serializers.IntegerField(required=False)
    resumable = serializers.BooleanField(required=False)
    cpu_millis = serializers.IntegerField(required=False)
    memory_mib = serializers.IntegerField(required=False)
    labels = mapping_field()
    tolerations = serializers.ListField(child=Text(400), default=list)

    def validate(self, attrs: dict[str, Any]) -> Arrival:
        return Arrival(tolerations=tuple(attrs.pop("tolerations")), **attrs)


class RollCallSerializer(Input):
    epoch = serializers.IntegerField()
    arrivals = serializers.ListField(child=ArrivalSerializer(), max_length=MAX_EVENTS, default=list)
    present = serializers.ListField(
        child=serializers.CharField(max_length=400),
        max_length=MAX_PRESENT,
        default=None,
        help_text="The keys of all that wait or run in the cluster. Any other is withdrawn. Post all events first.",
    )


class RollCallAnswerSerializer(Output):
    refused = serializers.DictField(child=serializers.CharField(), help_text="Arrivals, with why they are not queued.")
    ended = serializers.DictField(child=serializers.CharField(), help_text="Those present that will not start again.")
    unknown = serializers.ListField(child=serializers.CharField(), help_text="Those present that are not registered.")


class UseSerializer(Input):
    key = serializers.CharField(max_length=400, help_text="The same whenever this run is reported.")
    payer = PayerSerializer()
    name = Text(200)
    replicas = serializers.IntegerField(required=False, min_value=1, max_value=10**6)
    gpus = serializers.IntegerField(min_value=0, max_value=10**7, help_text="In all.")
    gpu_share = ShareField(required=False, help_text="What part of a whole GPU each is, on average. Default: 1.")
    submitted_at = MomentField(required=False, allow_null=True)
    started_at = MomentField(allow_null=True)
    until = MomentField(help_text="Its end, or the last moment at which it is known to have been running.")
    has_ended = serializers.BooleanField()

    def validate(self, attrs: dict[str, Any]) -> Use:
        return Use(**attrs)


class UsesSerializer(Input):
    epoch = serializers.IntegerField()
    uses = serializers.ListField(child=UseSerializer(), max_length=MAX_EVENTS)


class ActivitySerializer(Input):
    attempt = serializers.IntegerField(min_value=1, max_value=MAX_ID)
    idle_gpus = serializers.IntegerField(min_value=0, max_value=10**7)

    def validate(self, attrs: dict[str, Any]) -> Activity:
        return Activity(**attrs)


class ActivitiesSerializer(Input):
    epoch = serializers.IntegerField()
    activities = serializers.ListField(child=ActivitySerializer(), max_length=MAX_PRESENT)
