"""Previewing and making the close of a quarter."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from budgets.models import Period
from budgets.tree import Tree
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver, Policy, Settlement
from portal.api.auth.authentication import actor
from portal.api.budgets.views import PeriodSerializer
from portal.api.common.fields import AccountField, ClusterField, Input, Output, UserField, reason_field
from scheduling.models import Cluster

NAME = OpenApiParameter("name", str, OpenApiParameter.PATH, description="Such as 2027-Q1.")


class CarryOverSerializer(Input):
    policy = serializers.ChoiceField(Policy.values)
    cap_percent = serializers.IntegerField(default=None, help_text="With capped: of each account's own budget.")


class ClosePreviewSerializer(CarryOverSerializer):
    policy = serializers.ChoiceField(Policy.values, required=False, help_text="Left out, that of the last close.")
    cluster = ClusterField(default=None, help_text="For the accounts' figures. All together if left out.")


class CloseSerializer(CarryOverSerializer):
    reason = reason_field(required=True)
    seen_gpu_seconds = serializers.IntegerField(
        default=None, help_text="What your preview carried over in all. If that has changed, nothing is done."
    )


class SettledAccountSerializer(Output):
    account = AccountField()
    budget_gpu_seconds = serializers.IntegerField(help_text="Once loans have ended, and with all below the account.")
    used_gpu_seconds = serializers.IntegerField(help_text="While the quarter runs, what it is heading for.")
    carried_gpu_seconds = serializers.IntegerField()
    lapsed_gpu_seconds = serializers.IntegerField()
    overdraft_gpu_seconds = serializers.IntegerField()
    adjustment_gpu_seconds = serializers.IntegerField(help_text="Charges less refunds since the close.")


class EndingSerializer(Output):
    movement = serializers.IntegerField(source="movement.pk")
    returned_gpu_seconds = serializers.IntegerField()
    debt_gpu_seconds = serializers.IntegerField()


class SettlementSerializer(Output):
    period = PeriodSerializer()
    into = serializers.CharField(help_text="The quarter that carried hours go to.")
    policy = serializers.ChoiceField(Policy.values, source="carry_over.policy")
    cap_percent = serializers.IntegerField(source="carry_over.cap_percent", allow_null=True)
    closed_by = UserField(source="closing.actor", allow_null=True)
    reason = serializers.CharField(source="closing.reason", allow_null=True)
    split_attempts = serializers.IntegerField(help_text="Those that ran across its end.")
    cautions = serializers.ListField(child=serializers.CharField())
    loans = EndingSerializer(many=True, source="endings", help_text="With top-ups.")
    total = SettledAccountSerializer(help_text="Of the lab, on all clusters.")
    accounts = SettledAccountSerializer(many=True)


class ClosingViewSet(viewsets.ViewSet):
    lookup_field = "name"

    @extend_schema(parameters=[NAME, ClosePreviewSerializer], responses=SettlementSerializer)
    @action(detail=True)
    def close(self, request: Request, name: str) -> Response:
        """What closing the quarter would do. Once it is closed, what was done, with the adjustments since."""
        query = ClosePreviewSerializer.read_query(request)
        cluster, period = query.pop("cluster"), get_object_or_404(Period.objects.all(), name=name)
        if "policy" in query or query["cap_percent"] is not None:
            carry_over = CarryOver(query.get("policy", Policy.CAPPED), query["cap_percent"])
        else:
            carry_over = CarryOver.last_used()
        return _shown(Settlement(Tree.load(), period, carry_over), cluster)

    @extend_schema(parameters=[NAME], request=CloseSerializer, responses=SettlementSerializer)
    @close.mapping.post
    def make_close(self, request: Request, name: str) -> Response:
        """For leadership, once the quarter has ended. It cannot be undone."""
        Access(actor(request)).require_leader()
        data, period = CloseSerializer.read(request), get_object_or_404(Period.objects.all(), name=name)
        carry_over = CarryOver(data.pop("policy"), data.pop("cap_percent"))
        return _shown(close_quarter(actor=actor(request), period=period, carry_over=carry_over, **data))


def _shown(settlement: Settlement, cluster: Cluster | None = None) -> Response:
    names = ("period", "into", "carry_over", "closing", "split_attempts", "cautions", "endings", "total")
    facts: dict[str, Any] = {name: getattr(settlement, name) for name in names}
    return Response(SettlementSerializer(facts | {"accounts": settlement.lines(cluster).values()}).data)
