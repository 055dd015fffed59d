"""What the benchmarks of a running installation share: its processes, and how waits are measured and told."""

import math
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from launchers.client import KeepAliveClient

MB = 10**6
PATIENCE_S = 30
TRANCHE = [sys.executable, "-m", "portal.cli"]
_FOUND_LAB = """
from budgets import people
from portal.auth import tokens
admin = people.create_first_administrator(lab_name="Lab", username="admin", password="a long password")
print(tokens.issue_token(actor=admin, name="benchmark")[1])
"""


@contextmanager
def scratch() -> Iterator[Path]:
    os.environ["no_proxy"] = "*"
    with tempfile.TemporaryDirectory(prefix="tranche-benchmark-") as folder:
        yield Path(folder)


@contextmanager
def _spawned(*arguments: str, **environment: str) -> Iterator[tuple[int, str]]:
    """A `tranche` command's process id and its first line, which says that it is ready."""
    command, env = [*TRANCHE, *arguments], os.environ | environment
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            greeting = process.stdout.readline()
            assert greeting, f"`tranche {arguments[0]}` did not start."
            yield process.pid, greeting
        finally:
            process.send_signal(signal.SIGINT)


@contextmanager
def running(command: str, data: Path) -> Iterator[tuple[int, str]]:
    """The process id and the address of `tranche serve` or `tranche demo`."""
    with _spawned(command, f"--data={data}", "--port=0") as (pid, greeting):
        yield pid, re.findall(r"http://[\d.:]+", greeting)[0]


def in_django(data: Path, code: str) -> str:
    command = [sys.executable, "-m", "django", "shell", "--settings=portal.settings", "--no-imports", "-c", code]
    return subprocess.check_output(command, env=os.environ | {"TRANCHE_DATA": str(data)}, text=True)


def found_lab(data: Path) -> str:
    """Returns its administrator's token."""
    return in_django(data, _FOUND_LAB)


@dataclass(frozen=True)
class Lab:
    """An installation with one project, named `project`."""

    data: Path
    admin: KeepAliveClient

    def add_cluster(self, name: str, nodes: int = 1) -> str:
        """Returns a token for its launcher."""
        self.admin.call("POST", "clusters", {"name": name, "nodes": nodes})
        return str(self.admin.call("POST", "tokens", {"name": name, "cluster": name})["secret"])

    def launcher(self, token: str, *arguments: str, **environment: str) -> AbstractContextManager[object]:
        options = f"--url={self.admin.url}", f"--records={self.data / 'records'}"
        return _spawned("launcher", *arguments, *options, TRANCHE_TOKEN=token, **environment)


@contextmanager
def served(folder: Path) -> Iterator[Lab]:
    with running("serve", data := folder / "data") as (_, url):
        admin = KeepAliveClient(url, found_lab(data))
        admin.call("POST", "accounts", {"parent": "", "name": "project", "is_project": True})
        yield Lab(data, admin)


def until(probe: Callable[[], object], within_s: float = 120) -> None:
    deadline = time.monotonic() + within_s
    while not probe():
        assert time.monotonic() < deadline, f"Nothing has happened in {within_s:g} s."
        time.sleep(0.1)


def start_wait_s(submit: Callable[[Path], object], folder: Path) -> float:
    """From a submission until its job touches the file that it is given. Infinite if that takes over PATIENCE_S."""
    began, mark = time.time(), folder / f"started-{time.time_ns()}"
    submit(mark)
    while not mark.exists() and time.time() < began + PATIENCE_S:
        time.sleep(0.05)
    return mark.stat().st_mtime - began if mark.exists() else math.inf


def start_waits_s(submit: Callable[[Path], object], folder: Path, count: int) -> list[float]:
    """The pauses between them are spread evenly over a second, so that they meet any polling at every phase."""
    waits_s = []
    for step in Random(0).sample(range(count), count):
        time.sleep(0.3 + step / count)
        waits_s.append(start_wait_s(submit, folder))
    assert max(waits_s) < math.inf, f"A job has not started in {PATIENCE_S} s."
    return waits_s


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def report(title: str, times_s: Sequence[float]) -> None:
    p50, p95 = (1000 * percentile(times_s, percent) for percent in (50, 95))
    print(f"{title}: p50 {p50:,.0f} ms, p95 {p95:,.0f} ms, of {len(times_s)}", flush=True)
