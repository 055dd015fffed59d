"""Errors as RFC 9457 problem details."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from budgets.errors import Conflict, Forbidden, Refusal
from scheduling.launcher_protocol.feed import Fenced

MEDIA_TYPE = "application/problem+json"
MAX_ERRORS = 20
_REFUSALS = [
    (Fenced, 409, "fenced"),
    (Conflict, 409, "conflict"),
    (Forbidden, 403, "forbidden"),
    (Refusal, 400, "invalid"),
]


def problem(status: int, code: str, detail: str, errors: list[tuple[str, str]] | None = None) -> dict[str, object]:
    return {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
        "errors": [{"field": field, "detail": text} for field, text in errors or []],
    }


def problem_response(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> JsonResponse:
    """For a request that never reaches a view of the API."""
    return JsonResponse(problem(status, code, detail), status=status, content_type=MEDIA_TYPE, headers=headers)


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, Refusal):
        status, code = next((status, code) for kind, status, code in _REFUSALS if isinstance(error, kind))
        body = problem(status, code, str(error), [(error.field, str(error))] if error.field else [])
        return Response(body, status, content_type=MEDIA_TYPE)
    if isinstance(error, RequestDataTooBig):
        detail = f"A request's body has at most {settings.DATA_UPLOAD_MAX_MEMORY_SIZE // 2**20} MiB."
        return Response(problem(413, "too_large", detail), 413, content_type=MEDIA_TYPE)
    response = exception_handler(error, context)
    if response is None:
        return None
    if isinstance(error, ValidationError):
        errors = list(flattened_errors(error.detail, ""))[:MAX_ERRORS]
        detail = " ".join(f"{field}: {text}" if field else text for field, text in errors)
        response.data = problem(400, "invalid", detail, errors)
    else:
        cause = response.data["detail"]
        response.data = problem(response.status_code, cause.code, str(cause))
    response.content_type = MEDIA_TYPE
    return response


@csrf_exempt
@login_not_required
def no_such_route(request: HttpRequest) -> JsonResponse:
    detail = "There is no such route. Routes have no trailing slash; see /api/v1/docs."
    return problem_response(404, "not_found", detail)


def flattened_errors(detail: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from flattened_errors(inner, path if key == "non_field_errors" else f"{path}.{key}".lstrip("."))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from flattened_errors(inner, path if isinstance(inner, str) else f"{path}.{index}".lstrip("."))
    else:
        yield path, str(detail)
