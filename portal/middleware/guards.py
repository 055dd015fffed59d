"""Small middleware that checks or prepares every request."""

import re
from collections.abc import Callable
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from formats.limits import MAX_FILE_BYTES
from governance import due_events
from portal.api.common.problems import problem_response
from scheduling.clusters.inventory import formerly_named

POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
MAX_UPLOAD_MIB = MAX_FILE_BYTES // 2**20 + 1
_CHANGE_NO_BUDGET = tuple(f"/api/v1/{each}" for each in ("launcher/inventory", "launcher/events", "attempt", "jobs"))
"""Frequent calls that cannot change a budget, and so skip `apply_due_events`."""
_CLUSTER_PATH = re.compile(r"((?:/api/v1)?/clusters/)([\w-]+)(.*)")

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(view: View) -> View:
    def with_policy(request: HttpRequest) -> HttpResponse:
        response = view(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return with_policy


def apply_due_events(view: View) -> View:
    """Apply due events, such as a loan's end or a scheduled plan, before a change, however late the worker is."""

    def after_due_events(request: HttpRequest) -> HttpResponse:
        if request.method not in ("GET", "HEAD", "OPTIONS") and not request.path.startswith(_CHANGE_NO_BUDGET):
            due_events.catch_up()
        return view(request)

    return after_due_events


def follow_renamed_clusters(view: View) -> View:
    """An address with a cluster's old name leads to the same page, call or calendar feed under its new one."""

    def followed(request: HttpRequest) -> HttpResponse:
        response = view(request)
        named = response.status_code == HTTPStatus.NOT_FOUND and _CLUSTER_PATH.match(request.get_full_path())
        if named and (cluster := formerly_named(named[2])):
            return HttpResponseRedirect(f"{named[1]}{cluster}{named[3]}", preserve_request=True)
        return response

    return followed


def refuse_nuls_and_large_bodies(view: View) -> View:
    """PostgreSQL cannot even compare text that holds a NUL, and Django would store an upload of any size."""

    def checked(request: HttpRequest) -> HttpResponse:
        if "%00" in request.get_full_path():
            return problem_response(HTTPStatus.BAD_REQUEST, "invalid", "An address cannot hold a NUL.")
        length = request.META.get("CONTENT_LENGTH", "")
        if str(length).isdecimal() and int(length) > MAX_UPLOAD_MIB * 2**20:
            detail = f"A request has at most {MAX_UPLOAD_MIB} MiB, with its file."
            return problem_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", detail)
        return view(request)

    return checked
