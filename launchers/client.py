"""Calling the REST API over connections that stay open."""

from collections.abc import Mapping
from functools import cached_property

import httpx

from tranche.connection import ApiError, Connection, Unreachable

__all__ = ["ApiError", "KeepAliveClient", "Unreachable"]


class KeepAliveClient(Connection):
    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(timeout=self.timeout_s)

    def _send(self, method: str, url: str, headers: Mapping[str, str], content: bytes | None) -> tuple[int, bytes]:
        try:
            response = self._http.request(method, url, content=content, headers=headers)
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach {self.url}: {error}") from None
        except httpx.InvalidURL as error:
            raise ApiError(f"“{self.url}” is not an address: {error}") from None
        return response.status_code, response.content
