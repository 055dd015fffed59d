"""/healthz, /readyz and /metrics.

They are answered ahead of all other middleware, because probes come by a container's address and without TLS.
"""

from http import HTTPStatus

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from portal.middleware.guards import View
from portal.monitoring import metrics, readiness


def health(request: HttpRequest) -> HttpResponse:
    """Liveness. It checks no dependency, so that another service's fault never gets this process restarted."""
    return JsonResponse({"status": "alive"})


def ready(request: HttpRequest) -> HttpResponse:
    """Without the broker or the cycle nothing starts, but jobs are still taken, so traffic should still come."""
    checks = {"database": readiness.database(), "broker": readiness.broker()}
    if checks["database"] != readiness.OK:
        return JsonResponse({"status": "unready", **checks}, status=HTTPStatus.SERVICE_UNAVAILABLE)
    checks["cycles"] = readiness.cycles()
    return JsonResponse({"status": "ready" if set(checks.values()) == {readiness.OK} else "degraded", **checks})


def scrape(request: HttpRequest) -> HttpResponse:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    expected = settings.METRICS_TOKEN
    if not (expected and scheme.lower() == "bearer" and constant_time_compare(token, expected)):
        text = "Set TRANCHE_METRICS_TOKEN on the server, and send it as a bearer token.\n"
        return HttpResponse(text, "text/plain", HTTPStatus.UNAUTHORIZED, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(metrics.exposition(), CONTENT_TYPE_PLAIN_0_0_4)


PROBES: dict[str, View] = {
    path: never_cache(require_safe(probe))
    for path, probe in {"/healthz": health, "/readyz": ready, "/metrics": scrape}.items()
}


def answer_probes(view: View) -> View:
    return lambda request: PROBES.get(request.path_info, view)(request)
