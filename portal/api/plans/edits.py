"""Reading a list of edits to a plan."""

from collections import defaultdict
from typing import Any

from rest_framework import serializers

from budgets import entitlement
from budgets.access import Access
from budgets.errors import Refusal
from budgets.units import Amount, parse_amount
from governance.models import Plan
from governance.plans import edits
from governance.plans.drafts import MAX_CHANGES, Edit
from governance.plans.in_force import Present
from portal.api.budgets.views import NewPhaseSerializer, spans
from portal.api.clusters.views import ContractTermsSerializer
from portal.api.common.fields import AccountField, ClusterField, GpuHoursField, Input
from portal.api.windows.views import WindowField, WindowQuerySerializer, window_edit


class LineSerializer(Input):
    account = AccountField()
    cluster = ClusterField()


class HoursLineSerializer(LineSerializer):
    gpu_hours = GpuHoursField(required=False, allow_null=True, help_text="Null makes a parent the sum of its children.")
    amount = serializers.CharField(required=False, help_text="Instead, as typed: 12k, 25 %, or 64 GPUs for 3 weeks.")
    to_reserve = serializers.BooleanField(default=False, help_text="A parent’s change is not passed down to its parts.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("amount" in attrs) == ("gpu_hours" in attrs):
            raise serializers.ValidationError("Give either gpu_hours or amount.")
        if "gpu_hours" in attrs:
            return attrs | {"amount": None if attrs["gpu_hours"] is None else Amount(attrs["gpu_hours"])}
        try:
            return attrs | {"amount": parse_amount(attrs["amount"])}
        except Refusal as refusal:
            raise serializers.ValidationError({"amount": str(refusal)}) from None


class TermsLineSerializer(LineSerializer):
    cap_gpus = serializers.IntegerField(required=False, allow_null=True)
    funding_code = serializers.CharField(required=False, allow_blank=True, max_length=60)
    phases = serializers.ListField(child=NewPhaseSerializer(), required=False, max_length=entitlement.MAX_PHASES)


class ContractLineSerializer(ContractTermsSerializer):
    cluster = ClusterField()


class EditsSerializer(Input):
    version = serializers.IntegerField(
        required=False, help_text="The version that you have seen. Without it, other people's lines are not replaced."
    )
    hours = serializers.ListField(child=HoursLineSerializer(), default=list, max_length=MAX_CHANGES)
    terms = serializers.ListField(child=TermsLineSerializer(), default=list, max_length=MAX_CHANGES)
    contracts = serializers.ListField(child=ContractLineSerializer(), default=list, max_length=1000)
    windows = serializers.ListField(child=WindowQuerySerializer(), default=list, max_length=100)
    cancel_windows = serializers.ListField(child=WindowField(), default=list, max_length=100)


def edits_in(data: dict[str, Any], plan: Plan, access: Access) -> list[Edit]:
    found = _hours(data["hours"], plan, access)
    for line in data["terms"]:
        key = line["cluster"], line["account"]
        found += [edits.cap(*key, line["cap_gpus"])] if "cap_gpus" in line else []
        found += [edits.funding_code(*key, line["funding_code"])] if "funding_code" in line else []
        found += [edits.phases(*key, spans(line["phases"]))] if "phases" in line else []
    for line in data["contracts"]:
        cluster, account = line.pop("cluster"), line.pop("account", None)
        found += edits.contract(cluster, line, account)
    for line in data["windows"]:
        replacing = line.pop("replaces", None)
        found.append(window_edit(line, replacing))
    return found + [edits.no_window(window) for window in data["cancel_windows"]]


def _hours(lines: list[dict[str, Any]], plan: Plan, access: Access) -> list[Edit]:
    typed: dict[int, dict[int, Amount | None]] = defaultdict(dict)
    for line in lines:
        typed[line["cluster"].pk][line["account"].pk] = line["amount"]
    if sum(map(len, typed.values())) < len(lines):
        raise Refusal("A line is listed twice.", field="hours")
    present = Present(access.tree, plan.period, list(plan.changes.all()))
    reserved = {(line["cluster"].pk, line["account"].pk) for line in lines if line["to_reserve"]}
    return [
        edits.hours(present.clusters[cluster_id], pk, figure, to_reserve=(cluster_id, pk) in reserved)
        for cluster_id, amounts in typed.items()
        for pk, figure in present.divider(cluster_id).resolved(amounts, present.figures(cluster_id), access).items()
    ]
