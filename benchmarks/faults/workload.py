"""People who submit more than two small clusters can run, and try again until they are answered."""

import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from benchmarks.harness import until
from tranche.connection import ApiError, Connection, Unreachable

CLUSTERS, PROJECTS, NODES, GPUS = ("east", "west"), ("a", "b", "c"), ("n1", "n2", "spare"), 8
JOBS_PER_S = 2
MOST_WAITING = 12
PATIENCE_S = 120


class Workload:
    def __init__(self, api: Connection, chance: Random) -> None:
        self._api, self._chance, self.stop = api, chance, threading.Event()
        self.accepted: dict[int, int] = {}
        """The seconds of work of each job."""
        self.cancelled: set[int] = set()

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        key, deadline = str(uuid.uuid4()), time.monotonic() + PATIENCE_S
        while True:
            try:
                return self._api.call(method, path, body, idempotency_key=key, **query)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def set_up(self) -> list[str]:
        """Returns the launchers' tokens."""
        for name in PROJECTS:
            self.call("POST", "accounts", {"parent": "", "name": name, "is_project": True})
        tokens, nodes = [], [{"name": name, "gpus": GPUS, "taints": [name] * (name == "spare")} for name in NODES]
        for name in CLUSTERS:
            self.call("POST", "clusters", {"name": name, "nodes": 1})
            tokens.append(self.call("POST", "tokens", {"name": name, "cluster": name})["secret"])
            lease = {"launcher": "set-up", "epoch": None, "nodes": [*nodes, {"name": "node001", "gpus": 0}]}
            Connection(self._api.url, tokens[-1]).call("PUT", "launcher/inventory", lease)
            self.call("PATCH", f"clusters/{name}/contract", {"notice_s": 2, "free_notice_s": 2})
        return tokens

    def run(self) -> None:
        chance, mine = self._chance, []
        while not self.stop.wait(chance.expovariate(JOBS_PER_S)):
            if chance.random() < 0.2 and len(self.call("GET", "jobs", state="queued")["results"]) > MOST_WAITING:
                self.stop.wait(3)
            replicas, gpus = chance.choice([(1, 1), (1, 2), (1, 4), (1, 8), (2, 4), (2, 8)])
            where = {"project": chance.choice(PROJECTS), "clusters": chance.sample(CLUSTERS, chance.randint(1, 2))}
            terms = {"min_runtime_s": chance.choice([0, 1, 3]), "priority": chance.randrange(3)}
            mine.append(self._submit(chance.randint(1, 6), replicas=replicas, gpus_per_replica=gpus, **where, **terms))
            if chance.random() < 0.08:
                self._cancel(chance.choice(mine[-6:]))

    def probe(self, meanwhile: Callable[[], object]) -> None:
        """Return once a new job has started on each cluster. One node is kept for these."""
        terms = {"project": PROJECTS[0], "tolerations": ["spare"], "min_runtime_s": 1, "priority": 9}
        jobs = [self._submit(1, clusters=[name], **terms) for name in CLUSTERS]

        def has_started(job: int) -> bool:
            meanwhile()
            found = self.call("GET", f"jobs/{job}")
            return any(each["started_at"] for each in found["attempts"])

        for job in jobs:
            until(partial(has_started, job), PATIENCE_S)

    def is_over(self) -> bool:
        return not self.call("GET", "jobs", state=["queued", "running"])["results"]

    def _submit(self, work_s: int, **request: Any) -> int:
        job = int(self.call("POST", "jobs", request | {"command": ["sleep", str(work_s)]})["job"]["id"])
        self.accepted[job] = work_s
        return job

    def _cancel(self, job: int) -> None:
        self.cancelled.add(job)
        try:
            self.call("POST", f"jobs/{job}/cancel")
        except ApiError as error:
            if error.code != "conflict":
                raise
