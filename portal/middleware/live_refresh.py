"""Live pages get a fixed share of each web process's time, however many are open. Past it they refresh less often."""

import threading
import time
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse

from portal.middleware.guards import View

SHARE = 0.1
BURST_S = 1.0
LONGEST_WAIT_S = 0.2
OLDEST_PAGE_S = 300
"""A page that is this old is refreshed even if the share is spent."""


class Allowance:
    """A token bucket of processor time."""

    def __init__(self, now_s: float) -> None:
        self._saved_s, self._at_s, self._lock = BURST_S, now_s, threading.Lock()

    def admits(self, age_s: int, now_s: float) -> bool:
        """Whether a page may refresh. Below half of the bucket, the emptier it is, the older the page must be."""
        self.spend(0, now_s)
        return age_s >= OLDEST_PAGE_S * min(1, 1 - 2 * self._saved_s / BURST_S)

    def spend(self, seconds: float, now_s: float) -> None:
        with self._lock:
            self._saved_s = max(-BURST_S, min(BURST_S, self._saved_s + (now_s - self._at_s) * SHARE) - seconds)
            self._at_s = now_s


def ration_refreshes(view: View) -> View:
    allowance, at_work = Allowance(time.monotonic()), threading.Lock()

    def rationed(request: HttpRequest) -> HttpResponse:
        age = request.headers.get("Page-Age", "")
        if not (age.isascii() and age.isdigit() and request.method == "GET") or request.path_info.startswith("/api/"):
            return view(request)
        age_s = int(age[:9])
        # One at a time, because each thread that computes delays every other request of the process.
        if not (allowance.admits(age_s, time.monotonic()) and at_work.acquire(timeout=LONGEST_WAIT_S)):
            return HttpResponse(status=HTTPStatus.NO_CONTENT, headers={"Cache-Control": "no-store"})
        began_s = time.thread_time()
        try:
            return view(request)
        finally:
            allowance.spend(time.thread_time() - began_s, time.monotonic())
            at_work.release()

    return rationed
