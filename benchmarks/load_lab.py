"""The lab that `benchmarks.load` puts under load, and light stand-ins for its launchers and browsers."""

import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from tranche.connection import Connection

CLUSTERS = {"c0": 128, "c1": 128, "c2": 128, "c3": 128, "c4": 102, "c5": 11}
"""Nodes of 8 GPUs."""
PEOPLE, PROGRAMMES, PROJECTS_EACH = 150, 5, 10
SPARE = "spare"
SPARE_NODES = 3


def found(scale: int) -> None:
    """Run inside the installation. It prints the tokens and the sessions."""
    from django.test import Client

    from budgets import accounts, clock
    from budgets.models import Role, User
    from budgets.periods import current_period
    from budgets.units import HOUR_S
    from governance.plans import edits
    from governance.plans.publishing import publish_now
    from launchers.inventory import NodeReport
    from portal import lab_builder
    from portal.auth import tokens
    from scheduling.clusters import inventory

    admin = User.objects.create(username="admin", is_superuser=True)
    paths = [f"g{programme}/p{project}" for programme in range(PROGRAMMES) for project in range(PROJECTS_EACH)]
    tree = lab_builder.create_tree(admin, accounts.found_lab(founder=admin, name="Lab"), paths)
    keys: dict[str, Any] = {"admin": tokens.issue_token(actor=admin, name="load")[1], "projects": paths, "sessions": []}
    for name, count in CLUSTERS.items():
        nodes = [NodeReport(f"n{each}", 8, taints=(SPARE,) * (each < SPARE_NODES)) for each in range(count * scale)]
        cluster = inventory.create_cluster(actor=admin, name=name, nodes=nodes)
        span_s = min(12 * HOUR_S, clock.seconds_between(clock.now(), current_period().ends_at) * 9 // 10)
        lines = [edits.hours(cluster, tree[path].pk, cluster.gpus * span_s // len(paths)) for path in paths]
        publish_now(actor=admin, title="Budgets", edits=lines)
        keys[name] = tokens.issue_token(actor=admin, name="load", cluster=cluster)[1]
    for number in range(PEOPLE):
        person, browser = User.objects.create(username=f"person{number}"), Client()
        Role.objects.create(user=person, account=tree[paths[number % len(paths)]], kind=Role.Kind.MEMBER)
        browser.force_login(person)
        keys["sessions"].append(browser.cookies["sessionid"].value)
    print(json.dumps(keys))


class Caller:
    """It shares the machine with what it measures, so it does as little as it can."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._host, self._headers = urlsplit(url).netloc, headers

    def send(self, method: str, path: str, headers: dict[str, str] | None = None, body: str | None = None) -> bytes:
        connection = HTTPConnection(self._host, timeout=600)
        try:
            connection.request(method, path, body, self._headers | (headers or {}))
            answer = (response := connection.getresponse()).read()
        finally:
            connection.close()
        assert response.status < 300, (path, response.status, answer[:300])
        return answer

    def post(self, path: str, body: object) -> Any:
        return json.loads(self.send("POST", f"/api/v1/{path}", {"Content-Type": "application/json"}, json.dumps(body)))


class Launcher:
    """Every job starts at once. Those on the spare nodes end at once, and the others never."""

    def __init__(self, api: Connection) -> None:
        self.api, self.decided_at = api, time.monotonic()
        self._starts: dict[int, float] = {}
        self._heard, self._stop = threading.Condition(), threading.Event()
        self._lease = {"launcher": "benchmark", "epoch": None}
        self._lease["epoch"] = self.api.call("PUT", "launcher/inventory", self._lease)["epoch"]

    def started_at(self, job_id: int) -> float:
        with self._heard:
            assert self._heard.wait_for(lambda: job_id in self._starts, 600), f"Job {job_id} has not started."
            return self._starts[job_id]

    @contextmanager
    def running(self) -> Iterator[None]:
        with ThreadPoolExecutor(2) as pool:
            loops = [pool.submit(self._beat), pool.submit(self._follow)]
            try:
                yield
            finally:
                self._stop.set()
        for loop in loops:
            loop.result()

    def _beat(self) -> None:
        while not self._stop.wait(5):
            self.api.call("PUT", "launcher/inventory", self._lease)

    def _follow(self) -> None:
        epoch, position = self._lease["epoch"], 0
        while not self._stop.is_set():
            decisions = self.api.call("GET", "launcher/decisions", epoch=epoch, after=position, wait_s=3)["decisions"]
            now, events = datetime.now(UTC), []
            with self._heard:
                for each in decisions:
                    self.decided_at, position = time.monotonic(), each["position"]
                    self._starts.setdefault(each["job"]["id"], self.decided_at)
                    ends = each["kind"] != "start" or each["job"]["name"] == SPARE
                    event = {"attempt": each["attempt"], "kind": "ended" if ends else "started", "at": now}
                    events.append(event | {"started_at": now, "interrupted": each["kind"] != "start"})
                self._heard.notify_all()
            if events:
                self.api.call("POST", "launcher/events", {"epoch": epoch, "sent_at": now, "events": events})
