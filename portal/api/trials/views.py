"""Trials: asking for one, following it, and cancelling it."""

from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.errors import Refusal
from budgets.units import HOUR_S
from governance.models import Plan
from planning import trials
from planning.models import Trial
from planning.what_if import LargeRun, WhatIf
from portal.api.auth.authentication import actor
from portal.api.common.fields import MAX_ID, AccountField, ClusterField, Input
from portal.api.common.idempotency import idempotent
from portal.api.trials.serializers import TrialResultSerializer, TrialSerializer


class PlanField(serializers.IntegerField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(min_value=1, max_value=MAX_ID, **kwargs)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        pk = super().run_validation(data)
        if plan := Plan.objects.select_related("period").filter(pk=pk).first():
            return plan
        raise serializers.ValidationError(f"There is no plan {pk}.")


class DemandChangeSerializer(Input):
    account = AccountField()
    percent = serializers.IntegerField(help_text="Of the recorded jobs at and below it: 150 is half as many again.")


class LargeRunSerializer(Input):
    project = AccountField()
    gpus = serializers.IntegerField()
    work_s = serializers.IntegerField()
    after_s = serializers.IntegerField(default=0, help_text="From the start of the replay until it is submitted.")


class NewTrialSerializer(Input):
    question = serializers.ChoiceField(Trial.Question.choices, default=Trial.Question.COMPARE)
    cluster = ClusterField()
    plans = serializers.ListField(child=PlanField(), default=list, max_length=trials.MOST_PLANS)
    first_day = serializers.DateField(required=False, help_text="Left out, the latest days are replayed.")
    days = serializers.IntegerField(default=trials.DAYS)
    as_of = serializers.DateField(required=False, help_text="The day of the quarter on which the demand comes again.")
    repeats = serializers.IntegerField(default=trials.REPEATS)
    target_wait_s = serializers.IntegerField(default=HOUR_S, help_text="The p90 wait, for the question of capacity.")
    nodes = serializers.IntegerField(default=0, help_text="Bought, or if negative retired.")
    demand = serializers.ListField(child=DemandChangeSerializer(), default=list, max_length=1000)
    large_run = LargeRunSerializer(required=False)


def _what_if(nodes: int, demand: list[dict[str, Any]], run: dict[str, Any] | None) -> WhatIf:
    percents = {line["account"].pk: line["percent"] for line in demand}
    if len(percents) < len(demand):
        raise Refusal("An account is named twice.", field="demand")
    return WhatIf(nodes, percents, LargeRun(**run | {"project": run["project"].pk}) if run else None)


class TrialFilter(django_filters.FilterSet):  # type: ignore[misc]
    state = django_filters.ChoiceFilter(choices=Trial.State.choices)
    plan = django_filters.NumberFilter("plans", min_value=1, max_value=MAX_ID, decimal_places=0)


@extend_schema_view(retrieve=extend_schema(responses=TrialResultSerializer))
class TrialViewSet(viewsets.ReadOnlyModelViewSet[Trial]):
    """A replay of a cluster's recorded demand under other plans, hardware or demand. It changes nothing."""

    queryset = Trial.objects.select_related("author", "cluster", "period").prefetch_related("plans")
    serializer_class = TrialSerializer
    filterset_class = TrialFilter
    lookup_value_regex = r"\d{1,18}"

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """With its results so far. Ask again until it is neither queued nor running."""
        return Response(TrialResultSerializer(self.get_object()).data)

    @extend_schema(request=NewTrialSerializer, responses={201: TrialSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        data = NewTrialSerializer.read(request)
        what_if = _what_if(data.pop("nodes"), data.pop("demand"), data.pop("large_run", None))
        return Response(TrialSerializer(trials.start_trial(actor=actor(request), what_if=what_if, **data)).data, 201)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        return Response(TrialSerializer(trials.cancel_trial(actor=actor(request), trial=self.get_object())).data)
