"""A trial and its results, as the API gives them."""

import math
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from budgets.tree import Tree
from planning.capacity_curve import Curve
from planning.comparison import Fidelity, columns_of
from planning.models import Trial
from planning.significance import Figure
from planning.what_if import WhatIf
from portal.api.common.fields import AccountField, ClusterField, Output, UserField


class TrialFigureSerializer(Output):
    mean = serializers.IntegerField()
    lowest = serializers.IntegerField()
    highest = serializers.IntegerField()
    change = serializers.IntegerField(help_text="Against today's plan; 0 until all repeats are done.")
    margin = serializers.SerializerMethodField(help_text="A smaller change is chance, or too small to matter.")
    verdict = serializers.CharField(help_text="better, worse, or empty.")

    def get_margin(self, figure: Figure) -> int | None:
        return math.ceil(figure.margin) if math.isfinite(figure.margin) else None


class TrialOutcomeSerializer(Output):
    account = AccountField()
    entitled_gpu_seconds = serializers.IntegerField()
    delivered_gpu_seconds = TrialFigureSerializer(source="delivered")
    wait_p90_s = TrialFigureSerializer(source="wait")
    preemptions = TrialFigureSerializer()
    free_gpu_seconds = serializers.IntegerField()
    jobs = serializers.IntegerField(help_text="Batch jobs and sessions that arrived.")
    unstarted = serializers.IntegerField()


class TrialColumnSerializer(Output):
    title = serializers.CharField(source="variant.label")
    plan = serializers.IntegerField(source="variant.plan_id", allow_null=True)
    is_outdated = serializers.BooleanField(source="variant.is_outdated", help_text="The plan has been edited since.")
    has_what_if = serializers.BooleanField(source="variant.has_what_if")
    gpus = serializers.IntegerField(source="variant.gpus")
    is_settled = serializers.BooleanField(help_text="All repeats are done.")
    summary = serializers.ListField(child=serializers.CharField())
    accounts = TrialOutcomeSerializer(source="outcomes", many=True)


class CurvePointSerializer(Output):
    gpus = serializers.IntegerField()
    more_gpus = serializers.IntegerField()
    wait_p50_s = serializers.IntegerField()
    wait_p90_s = serializers.IntegerField()
    lowest_p90_s = serializers.IntegerField()
    highest_p90_s = serializers.IntegerField()
    unstarted_share = serializers.FloatField()
    occupancy = serializers.FloatField()
    repeats = serializers.IntegerField()
    repeats_met = serializers.IntegerField()


class CurveSerializer(Output):
    answer = serializers.CharField(help_text="Empty until the trial has completed.")
    more_gpus = serializers.SerializerMethodField(help_text="The fewest that meet the target; null if none does.")
    points = CurvePointSerializer(many=True)

    def get_more_gpus(self, curve: Curve) -> int | None:
        return curve.enough.more_gpus if curve.answer and curve.enough else None


class TrialServiceSerializer(Output):
    delivered_gpu_seconds = serializers.IntegerField()
    free_gpu_seconds = serializers.IntegerField()
    preemptions = serializers.IntegerField()
    jobs = serializers.IntegerField()
    unstarted = serializers.IntegerField()
    wait_p50_s = serializers.IntegerField()
    wait_p90_s = serializers.IntegerField()


class TrialMatchSerializer(Output):
    account = AccountField()
    recorded = TrialServiceSerializer()
    reproduced = TrialServiceSerializer()


class FidelitySerializer(Output):
    summary = serializers.CharField()
    grade = serializers.CharField(help_text="close, rough or poor.")
    error = serializers.FloatField(help_text="The projects' differences in hours, added up, as a share of all hours.")
    lab = TrialMatchSerializer()
    projects = TrialMatchSerializer(many=True)


class TrialSerializer(serializers.ModelSerializer[Trial]):
    author = UserField()
    cluster = ClusterField()
    period = serializers.CharField()

    class Meta:
        model = Trial
        fields = [
            *("id", "question", "state", "progress", "failure", "author", "created_at", "cluster", "period", "plans"),
            *("starts_at", "ends_at", "as_of", "repeats", "target_wait_s"),
        ]


class TrialResultSerializer(TrialSerializer):
    what_ifs = serializers.SerializerMethodField()
    assumptions = serializers.ListField(child=serializers.CharField())
    columns = serializers.SerializerMethodField(help_text="Of a comparison, today's first.")
    curve = serializers.SerializerMethodField(help_text="For the question of capacity.")
    fidelity = serializers.SerializerMethodField(help_text="The record beside its replay under its own budgets.")

    class Meta(TrialSerializer.Meta):
        fields = [*TrialSerializer.Meta.fields, "what_ifs", "assumptions", "columns", "curve", "fidelity"]

    def get_what_ifs(self, trial: Trial) -> list[str]:
        return list(WhatIf.from_json(trial.what_if).in_words(Tree.load()))

    @extend_schema_field(TrialColumnSerializer(many=True))
    def get_columns(self, trial: Trial) -> Any:
        columns = columns_of(trial, Tree.load()) if trial.question == Trial.Question.COMPARE else []
        return TrialColumnSerializer(columns, many=True).data

    @extend_schema_field(CurveSerializer(allow_null=True))
    def get_curve(self, trial: Trial) -> Any:
        return CurveSerializer(Curve(trial, Tree.load())).data if trial.question == Trial.Question.CAPACITY else None

    @extend_schema_field(FidelitySerializer(allow_null=True))
    def get_fidelity(self, trial: Trial) -> Any:
        return FidelitySerializer(Fidelity(trial, Tree.load())).data if trial.reproduced else None
