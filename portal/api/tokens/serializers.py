from rest_framework import serializers

from portal.api.common.fields import ClusterField, Input
from portal.auth import tokens
from portal.models import Token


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
