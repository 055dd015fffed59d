"""Several replays at once, each in a low-priority process of its own.

They are plain subprocesses, because a Celery pool's process may not have children by `multiprocessing`.
"""

import json
import os
import pickle
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable

from scheduling.engine import AccountId
from scheduling.simulation.account_outcomes import Service, service_of
from scheduling.simulation.run import replay
from scheduling.simulation.workload import Workload

MOST_PROCESSES = 8
NICENESS = 5
Services = dict[AccountId, Service]


class ReplayFailed(Exception):
    pass


def replay_all(workloads: Iterable[Workload], on_progress: Callable[[float], None]) -> Generator[Services, None, None]:
    """The results, in order. `on_progress` is called at least once a second with the replays done, as a fraction.

    If it raises, or the generator is closed, the processes are ended.
    """
    waiting, children, given = iter(workloads), list[_Child](), 0
    lanes = min(os.cpu_count() or 1, MOST_PROCESSES)
    try:
        while True:
            running = [child for child in children if child.services is None]
            while len(running) < lanes and (workload := next(waiting, None)):
                children.append(_Child(workload))
                running.append(children[-1])
            while given < len(children) and (services := children[given].services) is not None:
                yield services
                given += 1
            if not running:
                return
            for child in select.select(running, [], [], 1)[0]:
                child.read()
            on_progress(sum(child.done for child in children))
    finally:
        for child in children:
            child.end()


class _Child:
    """It prints a line of JSON for each step of its progress, and one with its result."""

    def __init__(self, workload: Workload) -> None:
        with tempfile.TemporaryFile() as file:
            pickle.dump(workload, file)
            file.seek(0)
            self._process = subprocess.Popen([sys.executable, "-m", __name__], stdin=file, stdout=subprocess.PIPE)
        self._unread = b""
        self.done = 0.0
        self.services: Services | None = None

    def fileno(self) -> int:
        assert self._process.stdout
        return self._process.stdout.fileno()

    def read(self) -> None:
        if not (more := os.read(self.fileno(), 2**16)):
            raise ReplayFailed(f"A replay’s process ended early, with status {self._process.wait()}.")
        *lines, self._unread = (self._unread + more).split(b"\n")
        for told in map(json.loads, lines):
            if isinstance(told, list):
                self.services = {account: Service(*figures) for account, figures in told}
                self.end()
            else:
                self.done = told

    def end(self) -> None:
        with self._process:
            self._process.kill()


def _replay_input() -> None:
    workload: Workload = pickle.load(sys.stdin.buffer)
    start_s = workload.snapshot.now
    os.nice(NICENESS)
    schedule = replay(workload, lambda now: print((now - start_s) / (workload.horizon_s - start_s), flush=True))
    print(json.dumps(list(service_of(workload, schedule).items())), flush=True)


if __name__ == "__main__":
    try:
        _replay_input()
    except (BrokenPipeError, KeyboardInterrupt):
        # The worker that wanted the result has been stopped.
        os._exit(1)
