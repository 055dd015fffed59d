"""People and tokens."""

from typing import Any

from django.db.models import Q, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import RetrieveAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from budgets import people
from budgets.access import Access
from budgets.models import Role, User
from portal.api.auth.authentication import actor, token_of
from portal.api.common.fields import AccountField, ClusterField, Input, OptionalReasonSerializer, Output, UserField
from portal.auth import invitations, offboarding, tokens
from portal.models import Token
from portal.pages.common.navigation import public_url


class HeldRoleSerializer(serializers.ModelSerializer[Role]):
    account = AccountField()

    class Meta:
        model = Role
        fields = ["account", "kind", "is_from_group"]


class UserSerializer(serializers.ModelSerializer[User]):
    is_administrator = serializers.BooleanField(source="is_superuser")
    roles = HeldRoleSerializer(many=True)

    class Meta:
        model = User
        fields = ["username", "name", "email", "is_active", "is_operator", "is_administrator", "roles"]


class UserDetailsSerializer(Input):
    name = serializers.CharField(required=False, allow_blank=True)
    email = serializers.CharField(required=False, allow_blank=True)
    is_operator = serializers.BooleanField(required=False)
    is_administrator = serializers.BooleanField(required=False)


class NewUserSerializer(UserDetailsSerializer):
    username = serializers.CharField()
    password = serializers.CharField(
        max_length=1000, trim_whitespace=False, required=False, help_text="Without one: invite them, or single sign-on."
    )


class UserChangeSerializer(UserDetailsSerializer):
    password = serializers.CharField(max_length=1000, trim_whitespace=False, required=False)


class DepartureSerializer(OptionalReasonSerializer):
    successor = UserField(required=False, help_text="Who takes over their jobs. Left out, the jobs are cancelled.")


class InvitationSerializer(Output):
    link = serializers.CharField(help_text="Shown only this once.")
    expires_at = serializers.DateTimeField()


class TokenSerializer(serializers.ModelSerializer[Token]):
    cluster = serializers.CharField(allow_null=True, help_text="Set for a launcher's token.")
    issuer = serializers.CharField(source="issuer.username", allow_null=True, help_text="It ends with their access.")

    class Meta:
        model = Token
        fields = ["id", "name", "cluster", "issuer", "parent", "hint", "created_at", "expires_at", "revoked_at"]


class NewTokenSerializer(Input):
    name = serializers.CharField(max_length=100)
    cluster = ClusterField(required=False, help_text="For operators: make it this cluster's launcher's.")
    days = serializers.IntegerField(
        required=False,
        min_value=1,
        max_value=3650,
        help_text=f"Left out: {tokens.PERSONAL_DAYS} for a person, and no limit for a launcher.",
    )


class IssuedTokenSerializer(TokenSerializer):
    secret = serializers.SerializerMethodField(help_text="Shown only this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "secret"]

    def get_secret(self, token: Token) -> str:
        return str(self.context["secret"])


class MeView(RetrieveAPIView[User]):
    """Who is calling."""

    serializer_class = UserSerializer

    def get_object(self) -> User:
        return actor(self.request)


class UserViewSet(viewsets.ReadOnlyModelViewSet[User]):
    queryset = User.objects.prefetch_related("roles__account")
    serializer_class = UserSerializer
    lookup_field = "username"
    lookup_value_regex = "[^/]+"

    @extend_schema(request=NewUserSerializer, responses={201: UserSerializer})
    def create(self, request: Request) -> Response:
        """For administrators."""
        user = people.create_user(actor=actor(request), **NewUserSerializer.read(request))
        return Response(UserSerializer(user).data, status=201)

    @extend_schema(request=UserChangeSerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        """For administrators."""
        changes = UserChangeSerializer.read(request)
        user = offboarding.change_person(actor=actor(request), user=self.get_object(), **changes)
        return Response(UserSerializer(user).data)

    @extend_schema(request=DepartureSerializer)
    @action(detail=True, methods=["post"])
    def deactivate(self, request: Request, username: str) -> Response:
        """For administrators: end a person's sign-in and all tokens they issued, and cancel or hand over their jobs."""
        user = offboarding.deactivate(actor=actor(request), user=self.get_object(), **DepartureSerializer.read(request))
        return Response(UserSerializer(user).data)

    @extend_schema(request=None, responses={201: InvitationSerializer})
    @action(detail=True, methods=["post"])
    def invite(self, request: Request, username: str) -> Response:
        """For administrators: a link with which the person chooses a password. It replaces any earlier link."""
        made, path = invitations.invite(actor=actor(request), user=self.get_object(), parent=token_of(request))
        link = public_url(request._request) + path
        return Response(InvitationSerializer({"link": link, "expires_at": made.expires_at}).data, status=201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def reactivate(self, request: Request, username: str) -> Response:
        """For administrators."""
        return Response(UserSerializer(offboarding.reactivate(actor=actor(request), user=self.get_object())).data)


class TokenViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Token]):
    """Your own tokens, and for operators those of launchers."""

    queryset = Token.objects.select_related("cluster", "issuer")
    serializer_class = TokenSerializer
    lookup_value_regex = r"\d{1,18}"

    def filter_queryset(self, queryset: QuerySet[Token, Any]) -> QuerySet[Token, Any]:
        user = actor(self.request)
        return queryset.filter(Q(user=user) | Q(user=None) if Access(user).is_operator else Q(user=user))

    @extend_schema(request=NewTokenSerializer, responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """It ends no later than the token that asks for it. No Idempotency-Key is taken: the secret is not kept."""
        terms = NewTokenSerializer.read(request)
        token, secret = tokens.issue_token(actor=actor(request), parent=token_of(request), **terms)
        return Response(IssuedTokenSerializer(token, context={"secret": secret}).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke_token(actor=actor(request), token=self.get_object())
        return Response(status=204)

    @action(detail=False, methods=["delete"])
    def current(self, request: Request) -> Response:
        """Revoke the token that this call carries, and those that were made with it."""
        if token := token_of(request):
            tokens.revoke_token(actor=actor(request), token=token)
        return Response(status=204)
