"""Jobs: submitting, following and changing them."""

from typing import Any

import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from portal.api.authentication import actor
from portal.api.fields import AccountField, Input, Output, mapping_field, texts_field
from portal.api.idempotency import idempotent
from scheduling import jobs, standings, submission
from scheduling.models import Attempt, Decision, Job, JobNote


class JobRequestSerializer(Input):
    project = serializers.CharField(max_length=500)
    clusters = texts_field(most=20, length=40)
    name = serializers.CharField(required=False, allow_blank=True, max_length=200)
    job_class = serializers.ChoiceField(Job.Class.values, required=False)
    replicas = serializers.IntegerField(required=False)
    gpus_per_replica = serializers.IntegerField(required=False)
    min_runtime_s = serializers.IntegerField(required=False, max_value=2**31 - 1, help_text="0 is the free class.")
    priority = serializers.IntegerField(required=False, help_text="Higher goes first, inside the project only.")
    resumable = serializers.BooleanField(required=False)
    retries = serializers.IntegerField(required=False)
    cpu_millis = serializers.IntegerField(required=False, help_text="For each replica, like the memory.")
    memory_mib = serializers.IntegerField(required=False)
    labels = mapping_field()
    tolerations = texts_field(most=100, length=400)
    image = serializers.CharField(required=False, allow_blank=True, max_length=500)
    command = texts_field(most=10_000, length=100_000)
    environment = mapping_field()
    mounts = texts_field(most=100, length=4096)


class QuoteSerializer(Output):
    job_class = serializers.CharField(source="job.job_class")
    gpus = serializers.IntegerField(source="job.gpus")
    min_runtime_s = serializers.IntegerField(source="job.min_runtime_s")
    hourly_gpu_seconds = serializers.IntegerField()
    protected_gpu_seconds = serializers.IntegerField()
    remaining_gpu_seconds = serializers.IntegerField(help_text="Of the project's budget on the first cluster.")
    summary = serializers.CharField()
    warnings = serializers.ListField(child=serializers.CharField())


class BlockerSerializer(Output):
    code = serializers.CharField()
    text = serializers.CharField()
    numbers = serializers.DictField()


class StandingSerializer(Output):
    job = serializers.IntegerField(source="job_id")
    cluster = serializers.CharField()
    place = serializers.IntegerField()
    blocker = BlockerSerializer()
    starts_at = serializers.DateTimeField(allow_null=True)
    promised = serializers.BooleanField(help_text="Whether the start is a promise, rather than an estimate.")


class DecisionSerializer(serializers.ModelSerializer[Decision]):
    class Meta:
        model = Decision
        fields = ["kind", "at", "reason_code", "reason", "numbers", "for_job"]


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    cluster = serializers.CharField()
    state = serializers.ChoiceField(Attempt.State.values)
    nodes = serializers.ListField(child=serializers.CharField())
    charged_gpu_seconds = serializers.IntegerField()
    refunded_gpu_seconds = serializers.IntegerField()
    decisions = DecisionSerializer(many=True)

    class Meta:
        model = Attempt
        fields = [
            *("id", "number", "cluster", "state", "nodes", "placed_at", "started_at", "protected_until"),
            *("checkpointed_at", "noticed_at", "leave_by", "ended_at", "outcome", "exit_code"),
            *("charged_gpu_seconds", "refunded_gpu_seconds", "decisions", "message", "log", "connect"),
            *("measured_at", "idle_gpus", "idle_since", "idle_gpu_seconds"),
        ]


class NoteSerializer(serializers.ModelSerializer[JobNote]):
    class Meta:
        model = JobNote
        fields = ["at", "code", "text"]


class JobSerializer(serializers.ModelSerializer[Job]):
    owner = serializers.CharField(source="owner.username")
    project = AccountField()
    cluster = serializers.CharField()
    gpus = serializers.IntegerField()

    class Meta:
        model = Job
        fields = [
            *("id", "key", "name", "owner", "project", "cluster", "job_class", "state", "replicas", "gpus_per_replica"),
            *("gpus", "min_runtime_s", "priority", "submitted_at", "queued_at", "ended_at", "end_reason"),
        ]


class JobDetailSerializer(JobSerializer):
    """Outside the job's project, what it runs and what it prints are left out."""

    PRIVATE = ("image", "command", "environment", "mounts")

    clusters = serializers.ListField(source="clusters.all", child=serializers.CharField())
    attempts = AttemptSerializer(many=True)
    notes = NoteSerializer(many=True)
    standings = serializers.SerializerMethodField()

    class Meta(JobSerializer.Meta):
        fields = [
            *JobSerializer.Meta.fields,
            *("clusters", "resumable", "retries", "cpu_millis", "memory_mib", "labels", "tolerations"),
            *("image", "command", "environment", "mounts", "standings", "attempts", "notes"),
        ]

    @extend_schema_field(StandingSerializer(many=True))
    def get_standings(self, job: Job) -> Any:
        return StandingSerializer(standings.standings_of(job), many=True).data

    def to_representation(self, instance: Job) -> dict[str, Any]:
        data = super().to_representation(instance)
        if not jobs.may_see_details(Access(actor(self.context["request"])), instance):
            for field in self.PRIVATE:
                del data[field]
            for attempt in data["attempts"]:
                attempt.update(message="", log="", connect="")
        return data


class SubmittedSerializer(Output):
    job = JobSerializer()
    quote = QuoteSerializer()


class RenewalSerializer(Input):
    protection_s = serializers.IntegerField(required=False, min_value=1, max_value=2**31 - 1)


class UpgradeSerializer(Input):
    min_runtime_s = serializers.IntegerField(max_value=2**31 - 1)


class JobFilter(django_filters.FilterSet):  # type: ignore[misc]
    state = django_filters.MultipleChoiceFilter(choices=Job.State.choices, distinct=False)
    job_class = django_filters.ChoiceFilter(choices=Job.Class.choices)
    owner = django_filters.CharFilter("owner__username", "iexact")
    project = django_filters.CharFilter("project__path", "iexact")
    cluster = django_filters.CharFilter("clusters__name", "iexact")


@extend_schema_view(list=extend_schema(responses=JobSerializer))
class JobViewSet(viewsets.ReadOnlyModelViewSet[Job]):
    filterset_class = JobFilter
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[Job]:
        found = Job.objects.select_related("owner", "project", "cluster")
        return (
            found.prefetch_related("attempts__decisions", "attempts__cluster") if self.action == "retrieve" else found
        )

    def get_serializer_class(self) -> type[JobSerializer]:
        return JobSerializer if self.action == "list" else JobDetailSerializer

    @extend_schema(request=JobRequestSerializer, responses={201: SubmittedSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Submit a job to a project that you belong to."""
        quote = submission.submit(actor=actor(request), request=self._job_request())
        return Response(SubmittedSerializer({"job": quote.job, "quote": quote}).data, status=201)

    @extend_schema(request=JobRequestSerializer, responses=QuoteSerializer)
    @action(detail=False, methods=["post"])
    def quote(self, request: Request) -> Response:
        """Check a job and tell its class and cost, without submitting it."""
        return Response(QuoteSerializer(submission.quote(actor=actor(request), request=self._job_request())).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """A waiting job ends at once. A running one is killed, and ends when its launcher says so."""
        return self._shown(jobs.cancel(actor=actor(request), job=self.get_object()))

    @extend_schema(request=RenewalSerializer)
    @action(detail=True, methods=["post"])
    def renew(self, request: Request, pk: str) -> Response:
        """Protect a session afresh from now, if its project would win the GPUs again."""
        return self._shown(jobs.renew(actor=actor(request), job=self.get_object(), **RenewalSerializer.read(request)))

    @extend_schema(request=UpgradeSerializer)
    @action(detail=True, methods=["post"])
    def upgrade(self, request: Request, pk: str) -> Response:
        """Make a free job a batch job: in place, if it runs and would win those GPUs as a new job."""
        return self._shown(jobs.upgrade(actor=actor(request), job=self.get_object(), **UpgradeSerializer.read(request)))

    def _job_request(self) -> submission.JobRequest:
        return submission.JobRequest(**JobRequestSerializer.read(self.request))

    def _shown(self, job: Job) -> Response:
        return Response(self.get_serializer(job).data)
