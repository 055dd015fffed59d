"""API endpoints for a cluster's contract, its overrides and protection grants."""

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from budgets.models import Account
from governance.plans import edits
from governance.plans.publishing import publish_now
from portal.api.auth.authentication import actor
from portal.api.common.idempotency import idempotent
from portal.api.common.parsers import BoundedJSONParser
from portal.api.contracts.serializers import (
    ContractChangeSerializer,
    ContractQuerySerializer,
    ContractSerializer,
    NewProtectionGrantSerializer,
    OverrideSerializer,
    ProtectionGrantSerializer,
)
from portal.filters import PerClusterFilter
from scheduling.clusters import contracts, protection_grants
from scheduling.models import Cluster, ProtectionGrant


class ProtectionGrantViewSet(viewsets.ReadOnlyModelViewSet[ProtectionGrant]):
    queryset = ProtectionGrant.objects.select_related("project", "cluster", "approved_by")
    serializer_class = ProtectionGrantSerializer
    filterset_class = PerClusterFilter

    @extend_schema(request=NewProtectionGrantSerializer, responses={201: ProtectionGrantSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """For leadership: let a project's jobs that cannot resume ask for more protection than the contract gives."""
        grant = protection_grants.grant_protection(actor=actor(request), **NewProtectionGrantSerializer.read(request))
        return Response(ProtectionGrantSerializer(grant).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """End it now. Jobs that were submitted under it keep their protection."""
        protection_grants.revoke_protection(actor=actor(request), grant=self.get_object())
        return Response(status=204)


class ContractViewSet(viewsets.GenericViewSet[Cluster]):
    queryset = Cluster.objects.all()
    lookup_field = "name"
    pagination_class = None
    parser_classes = [BoundedJSONParser, MultiPartParser]

    @extend_schema(parameters=[ContractQuerySerializer], responses=ContractSerializer)
    @action(detail=True)
    def contract(self, request: Request, name: str) -> Response:
        """The terms, as they apply to an account."""
        return self._contract_of(ContractQuerySerializer.read_query(request).get("account"))

    @extend_schema(request=ContractChangeSerializer, responses=ContractSerializer)
    @contract.mapping.patch
    def set_contract(self, request: Request, name: str) -> Response:
        """For leadership: publish a plan with just these terms."""
        terms, cluster = ContractChangeSerializer.read(request), self.get_object()
        reason, account = terms.pop("reason", ""), terms.pop("account", None)
        Access(actor(request)).require_leader()
        changes = edits.contract(cluster, terms, account)
        publish_now(actor=actor(request), title=f"Contract of {cluster}", edits=changes, reason=reason)
        return self._contract_of(account)

    @extend_schema(responses=OverrideSerializer(many=True))
    @action(detail=True)
    def overrides(self, request: Request, name: str) -> Response:
        """The terms that are different for an account and all below it."""
        overrides = self.get_object().overrides.select_related("account").order_by("account__path", "term")
        return Response(OverrideSerializer(overrides, many=True).data)

    def _contract_of(self, account: Account | None) -> Response:
        found = contracts.Contracts(self.get_object())
        return Response(ContractSerializer(found.of(account.pk) if account else found.base).data)
