"""Every request gets an id, is counted, and may be logged."""

import logging
import re
import time
import uuid

from django.http import HttpRequest, HttpResponse
from django.utils.encoding import escape_uri_path
from django.utils.functional import empty
from prometheus_client import CollectorRegistry, Counter, Histogram

from portal.middleware.guards import View
from portal.monitoring.logs import request_id

HEADER = "X-Request-ID"
_AREAS = {
    "/api/v1/launcher/decisions": "feed",
    "/api/v1/launcher/": "launcher",
    "/api/": "api",
    "/static/": "static",
}

registry = CollectorRegistry()
_requests = Counter("tranche_http_requests", "Requests answered.", ["area", "status"], registry=registry)
_durations = Histogram(
    "tranche_http_request_duration_seconds",
    "Time to answer. A call for the feed waits on purpose.",
    ["area"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
    registry=registry,
)
logger = logging.getLogger("tranche.requests")


def trace_requests(view: View) -> View:
    def traced(request: HttpRequest) -> HttpResponse:
        offered = request.headers.get(HEADER, "")
        is_usable = re.fullmatch(r"[\w.-]{1,64}", offered, re.A)
        name = request.META["REQUEST_ID"] = offered if is_usable else uuid.uuid4().hex
        outer, began_s = request_id.set(name), time.perf_counter()
        try:
            response = view(request)
            response[HEADER] = name
            _note(request, response.status_code, time.perf_counter() - began_s)
            return response
        finally:
            request_id.reset(outer)

    return traced


def _note(request: HttpRequest, status: int, took_s: float) -> None:
    area = next((area for prefix, area in _AREAS.items() if request.path_info.startswith(prefix)), "page")
    _requests.labels(area, status).inc()
    _durations.labels(area).observe(took_s)
    if logger.isEnabledFor(logging.INFO):
        user = getattr(request, "user", None)
        facts = {
            "status": status,
            "duration_ms": round(took_s * 1000, 1),
            "route": request.resolver_match and request.resolver_match.url_name,
            # Only if it is known already: the database may be what has failed.
            "user": getattr(user, "username", "") if getattr(user, "_wrapped", None) is not empty else "",
        }
        logger.info("%s %s", request.method, escape_uri_path(request.path), extra={"facts": facts})
