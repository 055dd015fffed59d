"""Plans: drafting, reviewing and publishing them."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from governance.models import Change, Plan
from governance.plans import drafts, publishing, reverts, starting_points
from governance.plans.review import Review
from portal.api.auth.authentication import actor
from portal.api.common.comments import DiscussedViewSet
from portal.api.common.fields import ClusterField, Input, MomentField, Output, PeriodField, UserField, reason_field
from portal.api.common.idempotency import idempotent
from portal.api.plans.edits import EditsSerializer, edits_in


class PlanSerializer(serializers.ModelSerializer[Plan]):
    period = serializers.CharField()
    author = UserField()
    publisher = UserField(allow_null=True)

    class Meta:
        model = Plan
        fields = [
            *("id", "title", "period", "state", "version", "author", "created_at", "reverts"),
            *("publisher", "publish_at", "reason", "failure"),
        ]


class ChangeSerializer(Output):
    id = serializers.IntegerField(source="change.pk")
    kind = serializers.ChoiceField(Change.Kind.values, source="change.kind")
    cluster = ClusterField()
    account = serializers.CharField(source="account.path", allow_null=True)
    term = serializers.CharField(source="change.term")
    window = serializers.IntegerField(source="change.window_id", allow_null=True)
    before = serializers.JSONField(source="change.before", allow_null=True, help_text="Hours are in GPU-seconds.")
    after = serializers.JSONField(source="change.after", allow_null=True)
    before_words = serializers.CharField(source="before")
    after_words = serializers.CharField(source="after")
    in_force_words = serializers.CharField(source="in_force", help_text="Set if that has changed since it was drafted.")
    origin = serializers.ChoiceField(Change.Origin.choices, source="change.origin")
    to_reserve = serializers.BooleanField(source="change.to_reserve")


class EffectSerializer(Output):
    cluster = ClusterField()
    account = serializers.CharField(source="account.path")
    before_gpu_seconds = serializers.IntegerField(help_text="With carried hours, loans and a provisional budget.")
    after_gpu_seconds = serializers.IntegerField()
    provisional_gpu_seconds = serializers.IntegerField(help_text="The part of before that ends with a first plan.")


class BalanceSerializer(Output):
    cluster = ClusterField()
    capacity_gpu_seconds = serializers.IntegerField(help_text="All that can be budgeted, less maintenance.")
    before_gpu_seconds = serializers.IntegerField()
    after_gpu_seconds = serializers.IntegerField()


class ReviewSerializer(PlanSerializer):
    problems = serializers.SerializerMethodField(help_text="It cannot be published with any.")
    warnings = serializers.SerializerMethodField(help_text="What it does that its lines do not show.")
    effects = serializers.SerializerMethodField(help_text="Each account that would gain or lose hours.")
    clusters = serializers.SerializerMethodField(help_text="Empty once it is published or discarded.")
    changes = serializers.SerializerMethodField()

    class Meta(PlanSerializer.Meta):
        fields = [*PlanSerializer.Meta.fields, "problems", "warnings", "effects", "clusters", "changes"]

    def get_problems(self, plan: Plan) -> list[str]:
        return list(self.context["review"].problem_texts)

    def get_warnings(self, plan: Plan) -> list[str]:
        return list(self.context["review"].warnings)

    @extend_schema_field(EffectSerializer(many=True))
    def get_effects(self, plan: Plan) -> Any:
        return EffectSerializer(self.context["review"].effects, many=True).data

    @extend_schema_field(BalanceSerializer(many=True))
    def get_clusters(self, plan: Plan) -> Any:
        return BalanceSerializer(self.context["review"].balances(), many=True).data

    @extend_schema_field(ChangeSerializer(many=True))
    def get_changes(self, plan: Plan) -> Any:
        review = self.context["review"]
        return ChangeSerializer([review.line(change) for change in review.changes], many=True).data


class TitleSerializer(Input):
    title = serializers.CharField(max_length=200)


class NewPlanSerializer(TitleSerializer):
    period = PeriodField()
    start = serializers.ChoiceField(starting_points.Start.choices, default=starting_points.Start.IN_FORCE)


class VersionSerializer(Input):
    version = serializers.IntegerField(help_text="The version that you have seen.")


class PublishSerializer(VersionSerializer):
    reason = reason_field(required=True)
    at = MomentField(required=False, help_text="Left out, it is published now.")


def _step(request: type[Input] | None = None) -> Callable[[Any], Any]:
    def decorate(view: Any) -> Any:
        return extend_schema(request=request, responses=ReviewSerializer)(action(detail=True, methods=["post"])(view))

    return decorate


@extend_schema_view(retrieve=extend_schema(responses=ReviewSerializer))
class PlanViewSet(DiscussedViewSet):
    """Anyone who divides hours, and any operator, may put into any draft what they could decide themselves."""

    queryset = Plan.objects.select_related("period", "author", "publisher")
    serializer_class = PlanSerializer
    filterset_fields = ["state"]

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """With its difference from what is in force, and all that keeps it from being published."""
        return self._reviewed(self.get_object())

    @extend_schema(request=NewPlanSerializer, responses={201: ReviewSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        return self._reviewed(starting_points.start_plan(actor=actor(request), **NewPlanSerializer.read(request)), 201)

    @extend_schema(request=TitleSerializer, responses=ReviewSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        return self._do(drafts.rename, **TitleSerializer.read(request))

    @_step(EditsSerializer)
    def changes(self, request: Request, pk: str) -> Response:
        """Edit a draft, all or none. A line that is set to what is in force leaves the plan."""
        data = EditsSerializer.read(request)
        edits = edits_in(data, self.get_object(), Access(actor(request)))
        return self._do(drafts.edit_plan, edits=edits, version=data.get("version"))

    @extend_schema(parameters=[OpenApiParameter("change", int, OpenApiParameter.PATH)], responses={204: None})
    @action(detail=True, methods=["delete"], url_path=r"changes/(?P<change>\d{1,18})")
    def drop_change(self, request: Request, pk: str, change: str) -> Response:
        drafts.drop_change(actor=actor(request), change=get_object_or_404(self.get_object().changes.all(), pk=change))
        return Response(status=204)

    @_step(VersionSerializer)
    def keep(self, request: Request, pk: str) -> Response:
        """Let the draft's values replace those that have changed since it was written."""
        return self._do(drafts.keep_figures, **VersionSerializer.read(request))

    @_step(PublishSerializer)
    def publish(self, request: Request, pk: str) -> Response:
        """For somebody who could make every one of its changes."""
        return self._do(publishing.publish, **PublishSerializer.read(request))

    @_step()
    def unschedule(self, request: Request, pk: str) -> Response:
        """Make a scheduled plan a draft again."""
        return self._do(publishing.unschedule)

    @_step()
    def discard(self, request: Request, pk: str) -> Response:
        return self._do(drafts.discard)

    @extend_schema(request=None, responses={201: ReviewSerializer})
    @action(detail=True, methods=["post"])
    @idempotent
    def revert(self, request: Request, pk: str) -> Response:
        """A new draft that undoes a published plan."""
        return self._reviewed(reverts.draft_revert(actor=actor(request), plan=self.get_object()), 201)

    def _do(self, service: Any, **arguments: Any) -> Response:
        return self._reviewed(service(actor=actor(self.request), plan=self.get_object(), **arguments))

    def _reviewed(self, plan: Plan, status: int = 200) -> Response:
        review = Review(plan, Access(actor(self.request)))
        return Response(ReviewSerializer(plan, context={"review": review}).data, status)
