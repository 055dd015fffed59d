"""API endpoints for the ledger and hourly usage."""

from rest_framework import mixins, viewsets

from budgets.models import LedgerEntry
from portal.api.ledger.serializers import HourlyUsageSerializer, LedgerEntrySerializer
from portal.filters import LedgerFilter, UsageFilter
from scheduling.models import HourlyUsage


class LedgerViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[LedgerEntry]):
    queryset = LedgerEntry.objects.select_related(
        "budget__account", "budget__cluster", "budget__period", "counterpart", "actor"
    )
    serializer_class = LedgerEntrySerializer
    filterset_class = LedgerFilter


class UsageViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[HourlyUsage]):
    """What each project wanted, was owed and was delivered, hour by hour."""

    queryset = HourlyUsage.objects.select_related("project", "cluster", "period")
    serializer_class = HourlyUsageSerializer
    filterset_class = UsageFilter
