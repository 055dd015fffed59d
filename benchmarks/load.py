"""A running installation under load, on loopback: python -m benchmarks.load [SCALE] [SECONDS]

At scale 1 it has 5,000 GPUs in six clusters, all busy, and 10,000 queued jobs. With DATABASE_URL, which must name an
empty database, and REDIS_URL it uses those.
"""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from random import Random
from typing import Any

import psutil

from benchmarks import load_lab
from benchmarks.harness import MB, TRANCHE, in_django, percentile, report, running, scratch, until
from benchmarks.load_lab import CLUSTERS, PEOPLE, Caller, Launcher
from tranche.connection import Connection

PROBES_PER_S = 2
PAGES = {"/": 5, "/jobs/{job}/": 2, "/jobs/?whose=mine": 5, "/clusters/{cluster}/": 5, "/clusters/{cluster}/queue/": 5}
"""With the seconds between two refreshes."""


class Load:
    def __init__(self, url: str, keys: dict[str, Any], scale: int, span_s: float) -> None:
        self.url, self.keys, self.scale, self.span_s, self.chance = url, keys, scale, span_s, Random(0)
        self.api = Caller(url, {"Authorization": f"Bearer {keys['admin']}"})
        self.launchers = {name: Launcher(Connection(url, keys[name], timeout_s=600)) for name in CLUSTERS}
        self.last_job = 0

    def job(self) -> dict[str, Any]:
        replicas, gpus = self.chance.choice([(1, 1), (1, 2), (1, 4), (1, 8), (1, 8), (2, 8), (4, 8)])
        where = {"project": self.chance.choice(self.keys["projects"]), "clusters": [self.chance.choice(list(CLUSTERS))]}
        return where | {
            "replicas": replicas,
            "gpus_per_replica": gpus,
            "min_runtime_s": 3600 * self.chance.choice([2, 8]),
        }

    def submit(self) -> None:
        self.api.post("jobs", self.job())

    def submit_batch(self, jobs: int = 1000) -> None:
        self.last_job = self.api.post("jobs/batch", {"jobs": [self.job() for _ in range(jobs)]})["jobs"][-1]

    def fill(self) -> None:
        for _ in range(10 * self.scale + self.scale * 2 // 3):
            self.submit_batch()
        self.submit_batch(600)
        until(lambda: all(time.monotonic() - each.decided_at > 5 for each in self.launchers.values()), 1200)
        # Until each worker process has most likely seen each cluster.
        for name in [*CLUSTERS] * 6:
            self.probe(name)

    def probe(self, cluster: str) -> float:
        """From a submission until the launcher holds its start. Only these jobs may use the nodes that are left."""
        began, request = time.monotonic(), {"project": self.keys["projects"][0], "tolerations": [load_lab.SPARE]}
        job = self.api.post("jobs", request | {"clusters": [cluster], "name": load_lab.SPARE})["job"]
        return self.launchers[cluster].started_at(job["id"]) - began

    def probes(self, title: str) -> list[float]:
        clusters = cycle(CLUSTERS)
        with self.repeated(lambda: self.probe(next(clusters)), PROBES_PER_S, jitter=True) as waits_s:
            time.sleep(self.span_s)
        report(f"Submission to decision, {title}", waits_s)
        return waits_s

    @contextmanager
    def repeated(self, call: Callable[[], Any], per_s: float, *, jitter: bool = False) -> Iterator[list[Any]]:
        """It falls behind if sixteen calls are unanswered."""
        stop, room, answers, futures = threading.Event(), threading.Semaphore(16), list[Any](), []

        def send(pool: ThreadPoolExecutor) -> None:
            due = time.monotonic()
            while not stop.wait(max(0, due - time.monotonic())) and room.acquire():
                futures.append(pool.submit(call))
                futures[-1].add_done_callback(lambda _: room.release())
                due += (self.chance.uniform(0.5, 1.5) if jitter else 1) / per_s

        with ThreadPoolExecutor(17) as pool:
            sender = pool.submit(send, pool)
            yield answers
            stop.set()
            sender.result()
        answers += [each.result() for each in futures]

    @contextmanager
    def browsing(self) -> Iterator[None]:
        stop, ages_s = threading.Event(), list[float]()

        def keep_open(number: int) -> None:
            (path, every_s), cluster = list(PAGES.items())[number % len(PAGES)], list(CLUSTERS)[number % len(CLUSTERS)]
            browser = Caller(self.url, {"Cookie": f"sessionid={self.keys['sessions'][number]}", "HX-Request": "true"})
            path, seen_at = path.format(job=self.last_job - number, cluster=cluster), time.monotonic()
            stop.wait(every_s * number / PEOPLE)
            while not stop.wait(every_s):
                if browser.send("GET", path, {"Page-Age": str(round(time.monotonic() - seen_at))}):
                    ages_s.append(-seen_at + (seen_at := time.monotonic()))

        with ThreadPoolExecutor(PEOPLE) as pool:
            pages = [pool.submit(keep_open, number) for number in range(PEOPLE)]
            time.sleep(self.span_s / 2)
            yield
            stop.set()
        for page in pages:
            page.result()
        report("Between two refreshes of a page", ages_s)

    def stream(self, title: str, call: Callable[[], object], per_s: float, jobs_each: int) -> None:
        began = time.monotonic()
        with self.repeated(call, per_s) as answers:
            self.probes(title)
        print(f"  accepted {len(answers) * jobs_each / (time.monotonic() - began):,.0f} jobs a second", flush=True)

    def latencies(self) -> None:
        bare_s = _median_s(lambda: self.api.send("GET", "/healthz"))
        print(f"A view that does nothing, /healthz: {bare_s * 1000:.1f} ms")
        calls: dict[str, Callable[[], object]] = {
            "GET me": lambda: self.api.send("GET", "/api/v1/me"),
            "GET jobs/ID": lambda: self.api.send("GET", f"/api/v1/jobs/{self.last_job}"),
            "GET jobs, 100 of them": lambda: self.api.send("GET", "/api/v1/jobs"),
            "POST jobs": self.submit,
        }
        for name, call in calls.items():
            print(f"{name}: {(each_s := _median_s(call)) * 1000:.1f} ms, {each_s / bare_s:.0f} times that", flush=True)
        command, env = (
            [*TRANCHE, "why", str(self.last_job)],
            {"TRANCHE_URL": self.url, "TRANCHE_TOKEN": self.keys["admin"]},
        )
        whole_s = _median_s(lambda: subprocess.check_output(command, env=os.environ | env), 11)
        print(f"`tranche why`, from start to end: {whole_s * 1000:.0f} ms", flush=True)


def _median_s(call: Callable[[], object], count: int = 41) -> float:
    times_s = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - began)
    return statistics.median(times_s)


def main(scale: int = 1, span_s: int = 20) -> None:
    with scratch() as folder, running("serve", folder / "data") as (pid, url), ExitStack() as stack:
        keys = json.loads(in_django(folder / "data", f"from benchmarks.load_lab import found; found({scale})"))
        load, began = Load(url, keys, scale, span_s), time.monotonic()
        for launcher in load.launchers.values():
            stack.enter_context(launcher.running())
        load.fill()
        print(f"Filled in {time.monotonic() - began:.0f} s", flush=True)
        alone_s = load.probes("with nothing else going on")
        load.latencies()
        for per_s in (25, 100) if scale == 1 else ():
            load.stream(f"with {per_s} submissions a second", load.submit, per_s, 1)
        with load.browsing():
            browsed_s = load.probes(f"with {PEOPLE} live pages")
            for percent in (50, 95):
                print(
                    f"  p{percent} is {percentile(browsed_s, percent) / percentile(alone_s, percent):.2f} times as long"
                )
            family = psutil.Process(pid).children(recursive=True)
            print(f"Resident memory: {sum(each.memory_info().rss for each in family) / MB:,.0f} MB")
            if scale == 1:
                for per_s in (20, 100):
                    load.stream(f"with those and {per_s} submissions a second", load.submit, per_s, 1)
                load.stream("with those and a batch of 1,000 a second", load.submit_batch, 1, 1000)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]))
