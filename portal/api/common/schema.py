"""What the OpenAPI document says beyond what the views and serializers show."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from portal.api.common.problems import MEDIA_TYPE


class FieldProblemSerializer(serializers.Serializer[Any]):
    field = serializers.CharField()
    detail = serializers.CharField()


class ProblemSerializer(serializers.Serializer[Any]):
    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    code = serializers.CharField(help_text="For programs: invalid, forbidden, conflict, fenced, not_found…")
    detail = serializers.CharField(help_text="For people.")
    errors = FieldProblemSerializer(many=True)  # type: ignore[assignment]


class Bearer(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "portal.api.auth.authentication.BearerAuthentication"
    name = "bearer"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        if not getattr(getattr(self.view, getattr(self.view, "action", ""), None), "is_idempotent", False):
            return []
        about = "Repeating a request with the same key returns the first answer, and creates nothing more."
        return [OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER, description=about)]

    def get_operation(self, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            schema = self.resolve_serializer(ProblemSerializer(), "response").ref
            operation["responses"]["4XX"] = {"description": "Refused.", "content": {MEDIA_TYPE: {"schema": schema}}}
            operation["responses"]["414"] = {"description": "The web server has refused an address of 8 KB or more."}
        return operation
