"""A chat's webhook, a mail server and a GPU exporter, on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller

HANG_UP = 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Chat(ThreadingHTTPServer):
    """It gives its `answers` in turn, and then 200. It hangs while `may_answer` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatHandler)
        self.posts, self.answers, self.may_answer = [], [], threading.Event()
        self.may_answer.set()
        self.url = f"http://127.0.0.1:{self.server_port}/hook/secret"


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait()
        if (status := self.server.answers.pop(0) if self.server.answers else 200) != HANG_UP:
            self.send_response(status)
            self.send_header("Location", self.server.url)
            self.send_header("Retry-After", "120")
            self.end_headers()

    def log_message(self, *arguments):
        pass


class Mailbox:
    def __init__(self):
        self.mails, self.answers, self.port = [], [], free_port()

    async def handle_DATA(self, server, session, envelope):
        if self.answers:
            return self.answers.pop(0)
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@contextmanager
def running_chat():
    with Chat() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def chat():
    with running_chat() as server:
        yield server


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port)
    server.start()
    yield mailbox
    server.stop()


def metrics_of(busy_percents, xid=0, host="n1"):
    """What dcgm-exporter would serve. A GPU whose figure is None has no reading."""
    labels = [f'{{gpu="{index}",UUID="GPU-{host}-{index}",Hostname="{host}"}}' for index in range(len(busy_percents))]
    lines = [
        f"DCGM_FI_DEV_GPU_UTIL{each} {busy}"
        for each, busy in zip(labels, busy_percents, strict=True)
        if busy is not None
    ]
    return "\n".join([*lines, *(f"DCGM_FI_DEV_XID_ERRORS{each} {xid * (not n)}" for n, each in enumerate(labels)), ""])


class ExporterHandler(ChatHandler):
    def do_GET(self):
        self.send_response(200 if self.server.text else 503)
        self.end_headers()
        self.wfile.write(self.server.text.encode())


@pytest.fixture
def exporter():
    with ThreadingHTTPServer(("127.0.0.1", 0), ExporterHandler) as server:
        server.text, server.url = "", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
