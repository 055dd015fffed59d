"""Which Slurm accounts and namespaces may charge which projects, and the work that Tranche did not start."""

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.auth.authentication import actor
from portal.api.common.fields import AccountField, ClusterField, Input
from portal.api.windows.views import ClusterFilter
from scheduling.accounting.outside_use import reports
from scheduling.launcher import account_mappings
from scheduling.models import OutsideUse, Scope


class ScopeSerializer(serializers.ModelSerializer[Scope]):
    cluster = ClusterField()
    account = AccountField()

    class Meta:
        model = Scope
        fields = ["id", "cluster", "name", "account"]


class NewScopeSerializer(Input):
    cluster = ClusterField()
    name = serializers.CharField(max_length=253, help_text="A Slurm account or a Kubernetes namespace.")
    account = AccountField(help_text="It may charge this project, or any below this programme.")


class ScopeViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Scope]):
    queryset = Scope.objects.select_related("cluster", "account")
    serializer_class = ScopeSerializer
    filterset_class = ClusterFilter
    lookup_value_regex = r"\d{1,18}"

    @extend_schema(request=NewScopeSerializer, responses={201: ScopeSerializer})
    def create(self, request: Request) -> Response:
        """For operators and leadership. Earlier use that had no project is charged now. Repeating it adds nothing."""
        scope = account_mappings.map_scope(actor=actor(request), **NewScopeSerializer.read(request))
        reports.charge_unmapped(scope.cluster)
        return Response(ScopeSerializer(scope).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """For operators and leadership."""
        account_mappings.unmap_scope(actor=actor(request), scope=self.get_object())
        return Response(status=204)


class OutsideUseSerializer(serializers.ModelSerializer[OutsideUse]):
    cluster = ClusterField()
    project = AccountField(allow_null=True, help_text="Null while its scope is mapped to none.")

    class Meta:
        model = OutsideUse
        fields = [
            *("id", "cluster", "key", "source", "scope", "user", "project", "name", "gpus", "gpu_share"),
            *("submitted_at", "started_at", "until", "has_ended"),
        ]


class OutsideUseFilter(ClusterFilter):
    project = django_filters.CharFilter("project__path", "iexact")
    source = django_filters.ChoiceFilter(choices=OutsideUse.Source.choices)
    has_ended = django_filters.BooleanFilter()


class OutsideUseViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[OutsideUse]):
    """Work that went round Tranche, was only observed, or was imported."""

    queryset = OutsideUse.objects.select_related("cluster", "project")
    serializer_class = OutsideUseSerializer
    filterset_class = OutsideUseFilter
