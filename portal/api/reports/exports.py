"""A quarter's figures as files. Like the pages that they mirror, they are open to the whole lab."""

from typing import Any

from django.http import FileResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.budgets.views import PaceQuerySerializer
from portal.api.common.fields import AccountField, Output
from portal.reports import files
from portal.reports.report import Report


class ExportSerializer(Output):
    name = serializers.CharField()
    about = serializers.CharField()


class ExportQuerySerializer(PaceQuerySerializer):
    account = AccountField(default="", help_text="A path, for that account and all below it. The lab if left out.")


class ExportViewSet(viewsets.ViewSet):
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """The name decides the format, whatever the caller accepts."""
        return super().perform_content_negotiation(request, force=True)

    @extend_schema(responses=ExportSerializer(many=True))
    def list(self, request: Request) -> Response:
        """The names of the files."""
        return Response([{"name": name, "about": each.about} for name, each in files.EXPORTS.items()])

    @extend_schema(
        parameters=[ExportQuerySerializer, OpenApiParameter("name", str, "path", enum=[*files.EXPORTS])],
        responses={
            (200, media_type.partition(";")[0]): dict if suffix == "json" else bytes
            for suffix, media_type in files.MEDIA_TYPES.items()
        },
    )
    def retrieve(self, request: Request, name: str) -> FileResponse:
        """One file. docs/reference/formats/exports.md describes them."""
        return files.export(Report(**ExportQuerySerializer.read_query(request)), name).response()
