"""Calls to the Kubernetes API server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from launchers.driver import ClusterError
from launchers.kubernetes.credentials import Credentials

TIMEOUT_S = 10
LIST_TIMEOUT_S = 60
PAGE_SIZE = 500
WATCH_S = 45
"""The server ends each watch after this, so a connection that has silently died is soon noticed."""

Json = dict[str, Any]


class KubernetesRefusal(Exception):
    """The API server was reached, and answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status == 429 or self.status >= 500


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._http = httpx.Client(verify=credentials.tls, trust_env=False)

    def call(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        with self._response(method, path, body, query, TIMEOUT_S) as response:
            return _object(response.read())

    def text(self, path: str, timeout_s: float, **query: str | int) -> str:
        with self._response("GET", path, None, query, timeout_s) as response:
            return response.read().decode(errors="replace")

    def clock_s(self) -> float:
        """The API server's time, cut to the second."""
        with self._response("GET", "/version", None, {}, TIMEOUT_S) as response:
            return parsedate_to_datetime(response.headers["Date"]).timestamp()

    def pages(self, path: str) -> Iterator[Json]:
        """The pages of one consistent listing."""
        query: dict[str, str | int] = {"limit": PAGE_SIZE}
        while True:
            with self._response("GET", path, None, query, LIST_TIMEOUT_S) as response:
                page = _object(response.read())
            if "items" not in page or not page.get("metadata", {}).get("resourceVersion"):
                raise ClusterError(f"Kubernetes answered {path} with something other than a list.")
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    @contextmanager
    def watch(self, path: str, version: str) -> Iterator[Iterator[Json]]:
        query: dict[str, str | int] = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_S}
        with self._response("GET", path, None, query | {"resourceVersion": version}, WATCH_S + TIMEOUT_S) as response:
            yield _events(response)

    @contextmanager
    def _response(
        self, method: str, path: str, body: Json | None, query: dict[str, str | int], timeout_s: float
    ) -> Iterator[httpx.Response]:
        url = self._credentials.server.rstrip("/") + path
        headers = {"User-Agent": "tranche"}
        if method == "PATCH":
            # Only the core kinds need their lists merged, and custom resources do not allow it.
            style = "strategic-merge" if path.startswith("/api/") else "merge"
            headers["Content-Type"] = f"application/{style}-patch+json"
        try:
            if token := self._credentials.token().strip():
                headers["Authorization"] = f"Bearer {token}"
            with self._http.stream(method, url, json=body, params=query, headers=headers, timeout=timeout_s) as answer:
                if answer.status_code == 401:
                    raise ClusterError("Kubernetes does not accept the credentials. They may have expired.")
                if not answer.is_success:
                    raise KubernetesRefusal(answer.status_code, _complaint(answer))
                yield answer
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            hint = " Check the kubeconfig's certificate-authority." if is_untrusted else ""
            raise ClusterError(f"Kubernetes cannot be reached at {self._credentials.server}: {error}.{hint}") from None


def epoch_s(timestamp: str | None) -> int | None:
    return int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else None


def _events(response: httpx.Response) -> Iterator[Json]:
    # Not iter_lines, which also splits at characters that a JSON string may hold.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for event in map(_object, filter(None, lines)):
            if event["type"] == "ERROR":
                raise KubernetesRefusal(event["object"].get("code", 500), event["object"].get("message", ""))
            yield event


def _object(content: bytes) -> Json:
    try:
        found = json.loads(content)
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise ClusterError("An answer from Kubernetes is cut short, or is not JSON.")
    return found


def _complaint(response: httpx.Response) -> str:
    try:
        return str(_object(response.read())["message"])
    except (ClusterError, KeyError):
        return f"status {response.status_code}"
