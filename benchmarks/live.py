"""The demo's start and memory, and the time from a submission to its start decision: python -m benchmarks.live"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

import httpx
import psutil

from benchmarks.harness import MB, report, running, scratch, served
from launchers.client import KeepAliveClient

SUBMISSIONS = 200
SETTLE_S = 30


def measure_demo(folder: Path) -> None:
    began = time.monotonic()
    with running("demo", folder) as (pid, url), httpx.Client(base_url=url, follow_redirects=True) as browser:
        token = browser.get("/sign-in/").cookies["demo_csrftoken"]
        home = browser.post("/sign-in/demo/", data={"username": "demo-leader", "csrfmiddlewaretoken": token})
        assert "The lab has used" in home.text
        print(f"Demo, from nothing to the leader's first page: {time.monotonic() - began:.1f} s")
        for _ in range(SETTLE_S):
            for path in ("/", "/jobs/", "/budgets/", "/clusters/h100/", "/clusters/h100/queue/"):
                browser.get(path).raise_for_status()
            time.sleep(1)
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        resident = sum(process.memory_info().rss for process in processes)
        print(f"Demo, resident memory of its {len(processes)} processes after browsing: {resident / MB:.0f} MB")


def measure_starts(folder: Path) -> None:
    with served(folder) as lab:
        api, launcher = lab.admin, KeepAliveClient(lab.admin.url, lab.add_cluster("h100", nodes=128))
        epoch = launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": None})["epoch"]
        waits_s, chance = [], Random(0)
        with ThreadPoolExecutor(1) as pool:
            for position in range(SUBMISSIONS):
                launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": epoch})
                feed = pool.submit(launcher.call, "GET", "launcher/decisions", epoch=epoch, after=position, wait_s=25)
                time.sleep(chance.uniform(0.05, 0.25))
                began = time.monotonic()
                job = api.call("POST", "jobs", {"project": "project", "gpus_per_replica": 4})["job"]
                [decision] = feed.result()["decisions"]
                waits_s.append(time.monotonic() - began)
                assert decision["job"]["id"] == job["id"]
                _report_start(launcher, epoch, decision)
    report("Submission to the launcher holding the start", waits_s)


def _report_start(launcher: KeepAliveClient, epoch: int, decision: dict[str, Any]) -> None:
    now = datetime.now(UTC)
    events = [{"attempt": decision["attempt"], "kind": "started", "at": now}]
    launcher.call("POST", "launcher/events", {"epoch": epoch, "sent_at": now, "events": events})


if __name__ == "__main__":
    # A database that is named in the environment must be empty, and can hold only one of the two labs.
    for measure in [measure_starts] if os.environ.get("DATABASE_URL") else [measure_demo, measure_starts]:
        with scratch() as temporary:
            measure(temporary)
