"""API endpoints for secrets. No answer has a value."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from portal.api.auth.authentication import actor
from portal.api.common.fields import AccountField, Input
from scheduling.jobs import secrets
from scheduling.models import Secret


class SecretSerializer(serializers.ModelSerializer[Secret]):
    project = AccountField(allow_null=True, help_text="Null for your own.")
    set_by = serializers.CharField(source="set_by.username")

    class Meta:
        model = Secret
        fields = ["id", "name", "project", "set_by", "set_at"]


class NewSecretSerializer(Input):
    name = serializers.CharField(max_length=100, help_text="That of the variable in which a job gets it.")
    value = serializers.CharField(trim_whitespace=False)
    project = AccountField(required=False, help_text="For its managers. Left out, the secret is your own.")


class SecretViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Secret]):
    """Your own secrets and those of your projects, by name."""

    queryset = Secret.objects.all()
    serializer_class = SecretSerializer

    def filter_queryset(self, queryset: QuerySet[Secret, Any]) -> QuerySet[Secret, Any]:
        return secrets.visible_to(Access(actor(self.request))) if self.action == "list" else queryset

    @extend_schema(request=NewSecretSerializer, responses=SecretSerializer)
    def create(self, request: Request) -> Response:
        """Set a secret, or give it a new value. Doing that twice is harmless."""
        secret = secrets.set_secret(actor=actor(request), **NewSecretSerializer.read(request))
        return Response(SecretSerializer(secret).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """It is refused while an unfinished job needs the secret."""
        secrets.delete_secret(actor=actor(request), secret=self.get_object())
        return Response(status=204)
