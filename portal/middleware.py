from collections.abc import Callable
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse

from portal.api.problems import refusal

POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(view: View) -> View:
    def with_policy(request: HttpRequest) -> HttpResponse:
        response = view(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return with_policy


def refuse_nul_in_urls(view: View) -> View:
    """PostgreSQL cannot even compare text that holds a NUL."""

    def checked(request: HttpRequest) -> HttpResponse:
        if "%00" in request.get_full_path():
            return refusal(HTTPStatus.BAD_REQUEST, "invalid", "An address cannot hold a NUL.")
        return view(request)

    return checked
