"""Refusing a caller who sends too many requests, before the database is asked anything."""

import hashlib
import threading
import time
from collections import OrderedDict
from http import HTTPStatus

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from portal.api.common.problems import problem_response
from portal.auth.password_throttle import address_of
from portal.middleware.guards import View

PER_SECOND = 200
BURST = 2000
CALLERS_KEPT = 10_000


class RateLimiter:
    """A bucket for each caller, in this process."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[bytes | str, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def admits(self, caller: str, address: str, now_s: float) -> bool:
        """Take one request from the caller's bucket. An unseen token may be made up, so its address pays too."""
        key = hashlib.sha256(caller.encode(errors="replace")).digest()
        with self._lock:
            return (key in self._buckets or self._take(address, now_s)) and self._take(key, now_s)

    def _take(self, key: bytes | str, now_s: float) -> bool:
        left, at_s = self._buckets.pop(key, (BURST, now_s))
        left = min(BURST, left + (now_s - at_s) * PER_SECOND)
        self._buckets[key] = left - (left >= 1), now_s
        if len(self._buckets) > CALLERS_KEPT:
            self._buckets.popitem(last=False)
        return left >= 1


def limit_rates(view: View) -> View:
    rates = RateLimiter()

    def limited(request: HttpRequest) -> HttpResponse:
        address = address_of(request)
        credential = request.headers.get("Authorization") or request.COOKIES.get(settings.SESSION_COOKIE_NAME)
        if rates.admits(credential or address, address, time.monotonic()):
            return view(request)
        detail = f"Send at most {PER_SECOND} requests a second, or use batches."
        return problem_response(HTTPStatus.TOO_MANY_REQUESTS, "too_many_requests", detail, {"Retry-After": "1"})

    return limited
