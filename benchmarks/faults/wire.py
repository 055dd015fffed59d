"""The network between callers and the web processes. It can drop and repeat calls, and shift a launcher's times."""

import json
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from typing import Any

MISHAP_SHARE = 0.5


class Wire(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, ports: list[int], chance: Random) -> None:
        super().__init__(("127.0.0.1", 0), _Call)
        self.ports, self.chance, self.url = ports, chance, f"http://127.0.0.1:{self.server_port}"
        self.mishaps: tuple[str, ...] = ()
        self.skews_s: dict[str, int] = {}
        """By token."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Callers are killed in the middle of their calls."""


class _Call(BaseHTTPRequestHandler):
    server: Wire

    def relay(self) -> None:
        wire, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if body and (skew_s := wire.skews_s.get(self.headers.get("Authorization", "").removeprefix("Bearer "))):
            body = json.dumps(json.loads(body, object_hook=lambda fields: _shifted(fields, skew_s))).encode()
        mishap = wire.chance.choice(wire.mishaps) if wire.mishaps and wire.chance.random() < MISHAP_SHARE else ""
        if mishap == "repeat":
            self._forward(body)
        answer = None if mishap == "drop the call" else self._forward(body)
        if answer and mishap != "drop the answer":
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.end_headers()
            self.wfile.write(answer[1])

    do_GET = do_PATCH = do_POST = do_PUT = relay

    def _forward(self, body: bytes) -> tuple[int, bytes] | None:
        headers = {name: value for name, value in self.headers.items() if name.lower() != "content-length"}
        for port in self.server.chance.sample(self.server.ports, len(self.server.ports)):
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            try:
                with suppress(ConnectionRefusedError):
                    connection.request(self.command, self.path, body, headers)
                    return (response := connection.getresponse()).status, response.read()
            except (OSError, HTTPException):
                return None
            finally:
                connection.close()
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _shifted(fields: dict[str, Any], skew_s: int) -> dict[str, Any]:
    times = {name: fields[name] for name in ("sent_at", "at", "started_at") if fields.get(name)}
    return fields | {
        name: (datetime.fromisoformat(at) + timedelta(seconds=skew_s)).isoformat() for name, at in times.items()
    }
