"""Calling the REST API."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

TIMEOUT_S = 40


class ApiError(Exception):
    """The server has refused a call, and would again."""

    def __init__(self, detail: str, code: str = "") -> None:
        super().__init__(detail)
        self.code = code


class NotSignedIn(ApiError):
    """There is no token, or it is unknown, revoked or expired."""


class Unreachable(ApiError):
    """The call may or may not have arrived. It is worth trying again."""


class Connection:
    def __init__(self, url: str, token: str, *, timeout_s: float = TIMEOUT_S) -> None:
        self.url, self.timeout_s, token = checked_url(url), timeout_s, token.strip()
        if not (token.isascii() and token.isprintable()):
            raise NotSignedIn("That is not a token: it holds characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def call(self, method: str, path: str, body: object = None, *, idempotency_key: str = "", **query: Any) -> Any:
        """Any call of the API, by its path below /api/v1/. Keywords become the query."""
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        answer = self._answer(method, path, body, headers, query)
        try:
            return json.loads(answer) if answer else None
        except ValueError:
            raise ApiError(f"{self.url} answered, but not as Tranche's API does.") from None

    def download(self, path: str, **query: Any) -> bytes:
        return self._answer("GET", path, None, {}, query)

    def _answer(self, method: str, path: str, body: object, headers: dict[str, str], query: dict[str, Any]) -> bytes:
        asked = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        content = None if body is None else json.dumps(body, default=_plain).encode()
        url = f"{self.url}/api/v1/{path}{'?' if asked else ''}{asked}"
        status, answer = self._send(method, url, self._headers | headers, content)
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return answer
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise Unreachable(f"{self.url} answered with the error {status}.")
        try:
            problem = json.loads(answer)
            detail, code = problem["detail"], problem["code"]
        except (ValueError, KeyError, TypeError):
            raise ApiError(f"{self.url} answered {status}, and not as Tranche's API does.") from None
        kinds: dict[int, type[ApiError]] = {
            HTTPStatus.UNAUTHORIZED: NotSignedIn,
            HTTPStatus.TOO_MANY_REQUESTS: Unreachable,
        }
        raise kinds.get(status, ApiError)(detail, code)

    def _send(self, method: str, url: str, headers: Mapping[str, str], content: bytes | None) -> tuple[int, bytes]:
        # It follows no redirection, which could take the token to another host.
        opener = OpenerDirector()
        for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler()):
            opener.add_handler(handler)
        try:
            with opener.open(Request(url, content, dict(headers), method=method), timeout=self.timeout_s) as response:
                return response.status, response.read()
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            raise Unreachable(f"Cannot reach {self.url}: {getattr(cause, 'strerror', None) or cause}") from None


def checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise ApiError(f"The server's address begins with http:// or https://, and “{url}” does not.")
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and url.isprintable() and " " not in url:
            return url
    except ValueError:
        pass
    raise ApiError(f"“{url}” is not an address.")


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    raise TypeError(f"{value!r} cannot be sent as JSON.")
