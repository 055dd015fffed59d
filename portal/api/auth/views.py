"""API endpoints for the roles that single sign-on groups give."""

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.auth.authentication import actor, token_of
from portal.api.common.fields import AccountField, Input
from portal.auth import oidc_groups, token_escalation
from portal.models import GroupMapping


class GroupMappingSerializer(serializers.ModelSerializer[GroupMapping]):
    account = AccountField(allow_null=True)

    class Meta:
        model = GroupMapping
        fields = ["id", "group", "grant", "account"]


class NewGroupMappingSerializer(Input):
    group = serializers.CharField(max_length=300, help_text="Exactly as the provider reports it.")
    grant = serializers.ChoiceField(GroupMapping.Grant.values)
    account = AccountField(required=False, help_text="For members and managers.")


class GroupMappingViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[GroupMapping]):
    queryset = GroupMapping.objects.select_related("account")
    serializer_class = GroupMappingSerializer

    @extend_schema(request=NewGroupMappingSerializer, responses={201: GroupMappingSerializer})
    def create(self, request: Request) -> Response:
        """For administrators. Repeating it adds nothing."""
        terms = NewGroupMappingSerializer.read(request)
        to_administrator = terms["grant"] == oidc_groups.Grant.ADMINISTRATOR
        token_escalation.check_grant(token_of(request), to_administrator=to_administrator)
        mapping = oidc_groups.map_group(actor=actor(request), **terms)
        return Response(GroupMappingSerializer(mapping).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        """For administrators. Its people lose the role when they next sign in."""
        oidc_groups.unmap_group(actor=actor(request), mapping=self.get_object())
        return Response(status=204)
