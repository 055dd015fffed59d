"""What the benchmarks of a running installation share: its processes, and how waits are measured and told."""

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

from launchers.client import Client

MB = 10**6
TRANCHE = [sys.executable, "-m", "portal.cli"]
_FOUND_LAB = """
from budgets import people
from portal import tokens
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
            assert (greeting := process.stdout.readline()), f"`tranche {arguments[0]}` did not start."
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
    admin: Client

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
        admin = Client(url, found_lab(data))
        admin.call("POST", "accounts", {"parent": "", "name": "project", "is_project": True})
        yield Lab(data, admin)


def until(probe: Callable[[], object], within_s: float = 120) -> None:
    deadline = time.monotonic() + within_s
    while not probe():
        assert time.monotonic() < deadline, f"Nothing has happened in {within_s:g} s."
        time.sleep(0.1)


def start_waits_s(
    submit: Callable[[Path], object], folder: Path, count: int, longest_pause_s: float = 1
) -> list[float]:
    """From each submission until its job touches the file that it is given.

    The next follows after a random pause, at no fixed phase of anybody's polling. It waits for the last to start, but
    not for longer than five seconds.
    """
    began: dict[Path, float] = {}
    chance = Random(0)
    for _ in range(count):
        time.sleep(chance.uniform(0.5, 1) * longest_pause_s)
        began[mark := folder / f"started-{time.time_ns()}"] = time.time()
        submit(mark)
        while not mark.exists() and time.time() < began[mark] + 5:
            time.sleep(0.05)
    until(lambda: all(mark.exists() for mark in began))
    return [mark.stat().st_mtime - at for mark, at in began.items()]


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def report(title: str, times_s: Sequence[float]) -> None:
    p50, p95 = (1000 * percentile(times_s, percent) for percent in (50, 95))
    print(f"{title}: p50 {p50:,.0f} ms, p95 {p95:,.0f} ms, of {len(times_s)}", flush=True)
