"""Budgets against their pace, and shortcuts that publish a plan of one change at once."""

from collections import Counter
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import clock, entitlement, periods
from budgets.models import Budget, Period, Phase
from budgets.tree import Tree
from governance.plans import edits
from governance.plans.drafts import Edit
from governance.plans.extra_hours import ExtraHours
from governance.plans.publishing import publish_now
from portal.api.auth.authentication import actor
from portal.api.common.fields import (
    AccountField,
    ClusterField,
    GpuHoursField,
    Input,
    MomentField,
    Output,
    PeriodAccountField,
    PeriodField,
    reason_field,
)
from scheduling.analytics.outlook import Outlook, Outlooks, Status
from scheduling.models import Cluster


class PeriodSerializer(serializers.ModelSerializer[Period]):
    state = serializers.ChoiceField(Period.State.values)

    class Meta:
        model = Period
        fields = ["name", "starts_at", "ends_at", "state", "closed_at"]


class PaceQuerySerializer(Input):
    cluster = ClusterField(default=None, help_text="All of them together if left out.")
    period = PeriodField()


class RangeSerializer(Output):
    low_gpu_seconds = serializers.IntegerField(help_text="Use at the end, if the rest of the period is quiet.")
    high_gpu_seconds = serializers.IntegerField(help_text="The same, if it is busy.")
    runs_out_from = serializers.DateTimeField(allow_null=True, help_text="Null if the budget lasts even then.")
    runs_out_by = serializers.DateTimeField(allow_null=True, help_text="Null if the budget may last.")


class BudgetFiguresSerializer(Output):
    status = serializers.ChoiceField([status.value for status in Status])
    budget_gpu_seconds = serializers.IntegerField(help_text="With all that lies below the account.")
    used_gpu_seconds = serializers.IntegerField()
    due_gpu_seconds = serializers.IntegerField(help_text="Where use would stand exactly on pace.")
    remaining_gpu_seconds = serializers.IntegerField(help_text="Negative for an overdraft.")
    obtainable_gpu_seconds = serializers.IntegerField()
    movable_gpu_seconds = serializers.IntegerField(help_text="The most that it can transfer to a project.")
    projected_gpu_seconds = serializers.IntegerField(help_text="The forecast of its use at the period's end.")
    shortfall_gpu_seconds = serializers.IntegerField(help_text="Forecast beyond a budget. No surplus offsets it.")
    runs_out_at = serializers.DateTimeField(allow_null=True, help_text="When the next of its budgets will be spent.")
    too_early = serializers.BooleanField(help_text="With under a day of history, only known work is forecast.")


class OnClusterSerializer(BudgetFiguresSerializer):
    cluster = serializers.CharField()


class PaceSerializer(BudgetFiguresSerializer):
    account = AccountField()
    clusters = OnClusterSerializer(source="by_cluster", many=True, help_text="Each on which it has figures.")
    reserve_gpu_seconds = serializers.IntegerField()
    extra_gpu_seconds = serializers.SerializerMethodField(
        help_text="Carried and borrowed hours, less those lent. A plan's figure leaves them out. Null once closed."
    )
    provisional_gpu_seconds = serializers.IntegerField(help_text="The part of the budget that awaits a plan.")
    unbudgeted_gpu_seconds = serializers.IntegerField(help_text="The part of its use that had no budget.")
    overdraft_gpu_seconds = serializers.IntegerField(help_text="Use beyond a budget. No surplus offsets it.")
    committed_gpu_seconds = serializers.IntegerField(help_text="To protected running jobs and exclusive windows.")
    surplus_gpu_seconds = serializers.IntegerField(help_text="What the forecast leaves of projects' budgets.")
    spare_gpu_seconds = serializers.IntegerField(help_text="The part of the surplus that can be moved.")
    wanted_gpu_seconds = serializers.IntegerField()
    owed_gpu_seconds = serializers.IntegerField()
    delivered_gpu_seconds = serializers.IntegerField()
    could_not_get_gpu_seconds = serializers.IntegerField()
    did_not_use_gpu_seconds = serializers.IntegerField()
    adjustment_gpu_seconds = serializers.IntegerField(help_text="Charges less refunds since the close; not in its use.")
    carried_gpu_seconds = serializers.IntegerField(help_text="Left at the close, and carried to a later quarter.")
    lapsed_gpu_seconds = serializers.IntegerField()
    range = RangeSerializer(allow_null=True, help_text="Null while it is too early, or there has been no demand.")

    def get_extra_gpu_seconds(self, outlook: Outlook) -> int | None:
        extra: dict[int, int] = self.context.get("extra", {})
        return extra.get(outlook.account.id)


class BudgetLineSerializer(Input):
    account = AccountField()
    gpu_hours = GpuHoursField(allow_null=True, help_text="Null makes a parent the sum of its children.")
    to_reserve = serializers.BooleanField(default=False, help_text="A parent’s change is not passed down to its parts.")


class BudgetChangeSerializer(Input):
    cluster = ClusterField()
    period = PeriodField()
    budgets = serializers.ListField(child=BudgetLineSerializer(), max_length=10_000)
    reason = reason_field()


class BudgetKeySerializer(Input):
    account = AccountField()
    cluster = ClusterField()
    period = PeriodField()


class TermsChangeSerializer(BudgetKeySerializer):
    cap_gpus = serializers.IntegerField(allow_null=True, help_text="The most GPUs held at once, with all below it.")
    funding_code = serializers.CharField(max_length=60, allow_blank=True, default="")
    reason = reason_field()


class NewPhaseSerializer(Input):
    starts_at = MomentField()
    ends_at = MomentField()
    gpu_hours = GpuHoursField()


class PhaseChangeSerializer(BudgetKeySerializer):
    phases = serializers.ListField(child=NewPhaseSerializer(), max_length=entitlement.MAX_PHASES)
    reason = reason_field()


class PhaseSerializer(serializers.ModelSerializer[Phase]):
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField()
    gpus = serializers.FloatField()

    class Meta:
        model = Phase
        fields = ["kind", "starts_at", "ends_at", "gpu_seconds", "gpus"]


class TermsSerializer(serializers.ModelSerializer[Budget]):
    account = PeriodAccountField()
    cluster = serializers.CharField()
    period = serializers.CharField()
    phases = PhaseSerializer(many=True)

    class Meta:
        model = Budget
        fields = ["account", "cluster", "period", "cap_gpus", "funding_code", "phases"]


class PeriodViewSet(viewsets.ViewSet):
    @extend_schema(responses=PeriodSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Every quarter so far, and those that can be planned."""
        return Response(PeriodSerializer(periods.known_periods(), many=True).data)


class BudgetViewSet(viewsets.ViewSet):
    @extend_schema(parameters=[PaceQuerySerializer], responses=PaceSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Every account against its pace, in the tree's order."""
        return _outlooks(**PaceQuerySerializer.read_query(request))

    @extend_schema(request=BudgetChangeSerializer, responses={200: PaceSerializer(many=True)})
    def create(self, request: Request) -> Response:
        """For managers above the accounts: set some budgets, all or none. Repeating it changes nothing more."""
        data = BudgetChangeSerializer.read(request)
        cluster, lines = data.pop("cluster"), data.pop("budgets")
        changes = [
            edits.hours(cluster, line["account"].pk, line["gpu_hours"], to_reserve=line["to_reserve"]) for line in lines
        ]
        publish_now(actor=actor(request), title=f"Budgets on {cluster}", edits=changes, **data)
        return _outlooks(data["period"], cluster)

    @extend_schema(parameters=[PaceQuerySerializer], responses=TermsSerializer(many=True))
    @action(detail=False)
    def terms(self, request: Request) -> Response:
        """The cap, funding code and phases of each budget."""
        query = {name: value for name, value in PaceQuerySerializer.read_query(request).items() if value}
        budgets = Budget.objects.filter(**query).select_related("account", "cluster", "period")
        return Response(TermsSerializer(budgets.prefetch_related("phases").order_by("pk"), many=True).data)

    @extend_schema(request=TermsChangeSerializer, responses=TermsSerializer)
    @terms.mapping.put
    def set_terms(self, request: Request) -> Response:
        """For managers above the account: set its cap and funding code."""
        data = TermsChangeSerializer.read(request)
        key = data["cluster"], data["account"]
        changes = [edits.cap(*key, data["cap_gpus"]), edits.funding_code(*key, data["funding_code"])]
        return _publish(request, data, "Cap and funding code", changes)

    @extend_schema(request=PhaseChangeSerializer, responses=TermsSerializer)
    @action(detail=False, methods=["put"])
    def phases(self, request: Request) -> Response:
        """For managers above the project: date parts of its budget. The rest is spread over the time left open."""
        data = PhaseChangeSerializer.read(request)
        return _publish(
            request, data, "Phases", [edits.phases(data["cluster"], data["account"], spans(data["phases"]))]
        )


def spans(phases: list[dict[str, Any]]) -> list[tuple[int, int, int]]:
    return [(clock.epoch_s(each["starts_at"]), clock.epoch_s(each["ends_at"]), each["gpu_hours"]) for each in phases]


def _publish(request: Request, data: dict[str, Any], what: str, changes: list[Edit]) -> Response:
    key = {name: data[name] for name in ("account", "cluster", "period")}
    title = f"{what} of {key['account']} on {key['cluster']}"
    publish_now(actor=actor(request), title=title, edits=changes, period=key["period"], reason=data.get("reason", ""))
    return Response(TermsSerializer(Budget.objects.get_or_create(**key)[0]).data)


def _outlooks(period: Period, cluster: Cluster | None) -> Response:
    tree, extra = Tree.load().during(period), Counter[int]()
    for each in [cluster] if cluster else Cluster.objects.all():
        extra.update(ExtraHours.load(each, period).net)
    outlooks = list(Outlooks(tree, period, cluster))
    return Response(
        PaceSerializer(outlooks, many=True, context={"extra": {} if period.closed_at else tree.totals(extra)}).data
    )
