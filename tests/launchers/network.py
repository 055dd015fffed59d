"""A network between a launcher and its server that drops, delays and repeats calls."""

import itertools
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

FATES = ["fine"] * 16 + ["repeated"] * 3 + ["dropped", "unanswered", "delayed"]


class Unreliable(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        fate = next(self.server.deck)
        self.server.fates.add(fate)
        time.sleep(0.5 * (fate == "delayed"))
        try:
            for _ in range({"dropped": 0, "repeated": 2}.get(fate, 1)):
                answer = self.server.client.request(self.command, self.path, content=body, headers=headers)
            if fate not in ("dropped", "unanswered"):
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)
        except (OSError, httpx.TransportError):
            return

    do_GET = do_PUT = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def unreliable_network(url, chance):
    with ThreadingHTTPServer(("127.0.0.1", 0), Unreliable) as network:
        network.deck, network.fates = itertools.cycle(chance.sample(FATES, len(FATES))), set()
        network.client = httpx.Client(base_url=url, timeout=40, trust_env=False)
        threading.Thread(target=network.serve_forever, daemon=True).start()
        try:
            yield network
        finally:
            network.shutdown()
