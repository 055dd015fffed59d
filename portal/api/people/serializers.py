from rest_framework import serializers

from budgets.models import Role, User
from portal.api.common.fields import AccountField, Input, OptionalReasonSerializer, Output, UserField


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
