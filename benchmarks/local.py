"""The time from a submission to its process running, and to apply a large inventory: python -m benchmarks.local"""

import getpass
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.live import first_administrator, running
from launchers.client import Client

SUBMISSIONS = 30
QUEUED = 500
NODES = 1000


def measure_inventory(api: Client, url: str) -> None:
    api.call("POST", "clusters", {"name": "large", "nodes": 1})
    launcher = Client(url, api.call("POST", "tokens", {"name": "large", "cluster": "large"})["secret"])
    epoch = launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": None})["epoch"]
    for title, changing in (("all", NODES), ("ten", 10)):
        times_ms = []
        for turn in range(11):
            nodes = [
                {"name": f"gpu{number}", "gpus": 8, "foreign_gpus": turn % 2 if number < changing else 0}
                for number in range(NODES)
            ]
            began = time.monotonic()
            launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": epoch, "nodes": nodes})
            times_ms.append((time.monotonic() - began) * 1000)
            time.sleep(0.5)
        print(f"Inventory of {NODES:,} nodes, {title} changed: median {statistics.median(times_ms):.0f} ms")


def measure_starts(api: Client, folder: Path, title: str) -> None:
    waits_s, chance, stamp = [], Random(0), folder / "stamp"
    for _ in range(SUBMISSIONS):
        time.sleep(chance.uniform(0.5, 1))
        began = time.time()
        api.call("POST", "jobs", {"project": "project", "clusters": ["host"], "command": ["touch", str(stamp)]})
        while not stamp.exists():
            time.sleep(0.02)
        waits_s.append(stamp.stat().st_mtime - began)
        stamp.unlink()
    p95 = statistics.quantiles(waits_s, n=20, method="inclusive")[-1]
    print(f"Submission to the process running, {title}: median {statistics.median(waits_s):.2f} s, p95 {p95:.2f} s")


def measure(folder: Path) -> None:
    with running("serve", str(folder / "data")) as (_, url):
        api = Client(url, first_administrator(str(folder / "data")))
        api.call("POST", "clusters", {"name": "host", "nodes": 1})
        for name in ("project", "crowd"):
            api.call("POST", "accounts", {"parent": "", "name": name, "is_project": True})
        token = api.call("POST", "tokens", {"name": "host", "cluster": "host"})["secret"]
        options = ["--gpus=8", f"--jobs-as={getpass.getuser()}", f"--workdir={folder}", f"--records={folder / 'kept'}"]
        command = [sys.executable, "-m", "portal.cli", "launcher", "local", *options]
        environment = os.environ | {"TRANCHE_URL": url, "TRANCHE_TOKEN": token}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as launcher:
            try:
                time.sleep(3)
                measure_starts(api, folder, "idle")
                # One of these runs and leaves three GPUs free, on which none of the others fits.
                crowd = {"project": "crowd", "clusters": ["host"], "gpus_per_replica": 5, "min_runtime_s": 0}
                ids = [
                    api.call("POST", "jobs", crowd | {"command": ["sleep", "600"]})["job"]["id"] for _ in range(QUEUED)
                ]
                measure_starts(api, folder, f"{QUEUED:,} queued")
                for job_id in reversed(ids):
                    api.call("POST", f"jobs/{job_id}/cancel")
                measure_inventory(api, url)
            finally:
                launcher.send_signal(signal.SIGINT)


if __name__ == "__main__":
    os.environ["no_proxy"] = "*"
    with tempfile.TemporaryDirectory(prefix="tranche-benchmark-") as temporary:
        measure(Path(temporary))
