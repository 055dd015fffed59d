"""The demo's start and memory, and the time from a submission to its start decision: python -m benchmarks.live"""

import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from random import Random
from typing import Any

import httpx
import psutil

from launchers.client import Client

SUBMISSIONS = 200
SETTLE_S = 30
MB = 10**6


@contextmanager
def running(command: str, folder: str) -> Iterator[tuple[psutil.Process, str]]:
    arguments = [sys.executable, "-m", "portal.cli", command, f"--data={folder}", "--port=0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            url = re.search(r"http://[\d.:]+", process.stdout.readline())
            assert url, f"`tranche {command}` did not start."
            yield psutil.Process(process.pid), url[0]
        finally:
            process.send_signal(signal.SIGINT)


def measure_demo(folder: str) -> None:
    began = time.monotonic()
    with running("demo", folder) as (supervisor, url), httpx.Client(base_url=url, follow_redirects=True) as browser:
        token = browser.get("/sign-in/").cookies["demo_csrftoken"]
        home = browser.post("/sign-in/demo/", data={"username": "demo-leader", "csrfmiddlewaretoken": token})
        assert "The lab has used" in home.text
        print(f"Demo, from nothing to the leader's first page: {time.monotonic() - began:.1f} s")
        for _ in range(SETTLE_S):
            for path in ("/", "/jobs/", "/budgets/", "/clusters/h100/", "/clusters/h100/queue/"):
                browser.get(path).raise_for_status()
            time.sleep(1)
        processes = [supervisor, *supervisor.children(recursive=True)]
        resident = sum(process.memory_info().rss for process in processes)
        print(f"Demo, resident memory of its {len(processes)} processes after browsing: {resident / MB:.0f} MB")


def measure_starts(folder: str) -> None:
    with running("serve", folder) as (_, url):
        api = Client(url, first_administrator(folder))
        api.call("POST", "clusters", {"name": "h100", "nodes": 128})
        api.call("POST", "accounts", {"parent": "", "name": "project", "is_project": True})
        launcher = Client(url, api.call("POST", "tokens", {"name": "benchmark", "cluster": "h100"})["secret"])
        epoch = launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": None})["epoch"]
        waits_ms, chance = [], Random(0)
        with ThreadPoolExecutor(1) as pool:
            for position in range(SUBMISSIONS):
                launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": epoch})
                feed = pool.submit(launcher.call, "GET", "launcher/decisions", epoch=epoch, after=position, wait_s=25)
                time.sleep(chance.uniform(0.05, 0.25))
                began = time.monotonic()
                job = api.call("POST", "jobs", {"project": "project", "gpus_per_replica": 4})["job"]
                [decision] = feed.result()["decisions"]
                waits_ms.append((time.monotonic() - began) * 1000)
                assert decision["job"]["id"] == job["id"]
                _report_start(launcher, epoch, decision)
    p50, p95 = (statistics.quantiles(waits_ms, n=100)[percent - 1] for percent in (50, 95))
    print(f"Submission to the launcher holding the start, {SUBMISSIONS} jobs: p50 {p50:.0f} ms, p95 {p95:.0f} ms")


def _report_start(launcher: Client, epoch: int, decision: dict[str, Any]) -> None:
    now = datetime.now(UTC)
    events = [{"attempt": decision["attempt"], "kind": "started", "at": now}]
    launcher.call("POST", "launcher/events", {"epoch": epoch, "sent_at": now, "events": events})


def first_administrator(folder: str) -> str:
    code = (
        "from budgets import people; from portal import tokens\n"
        "admin = people.create_first_administrator(lab_name='Lab', username='admin', password='a long password')\n"
        "print(tokens.issue_token(actor=admin, name='benchmark')[1])"
    )
    command = [sys.executable, "-m", "django", "shell", "--settings=portal.settings", "--no-imports", "-c", code]
    return subprocess.check_output(command, env=os.environ | {"TRANCHE_DATA": folder}, text=True)


if __name__ == "__main__":
    os.environ["no_proxy"] = "*"
    # A database that is named in the environment must be empty, and can hold only one of the two labs.
    for measure in [measure_starts] if os.environ.get("DATABASE_URL") else [measure_demo, measure_starts]:
        with tempfile.TemporaryDirectory(prefix="tranche-benchmark-") as temporary:
            measure(temporary)
