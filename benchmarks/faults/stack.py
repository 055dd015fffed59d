"""Two web processes, two workers, beat and two launchers, and every way in which they are made to fail."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.faults.servers import Postgres, Redis, free_port
from benchmarks.faults.wire import Wire
from portal.runtime.services import ServiceName, arguments_of

WORKERS = ("worker-1", "worker-2")
FREEZING_TRIES = 5000


class Process:
    def __init__(self, arguments: list[str], environment: dict[str, str], log: Path) -> None:
        self._command, self._environment, self._log = [sys.executable, "-m", *arguments], environment, log
        self.start()

    def start(self) -> None:
        with self._log.open("a") as log:
            options = {"env": self._environment, "cwd": self._log.parent, "start_new_session": True}
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **options)  # type: ignore[call-overload]

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def crash(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.wait()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None


class Stack:
    def __init__(self, folder: Path, chance: Random, closing: ExitStack, *, is_embedded: bool) -> None:
        self.folder, self._chance, self._closing = folder, chance, closing
        inherited = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "REDIS_URL")}
        self.environment = inherited | {"TRANCHE_DATA": str(folder / "data"), "no_proxy": "*"}
        self.environment["DJANGO_SETTINGS_MODULE"] = "portal.settings"
        self.postgres = self.redis = None
        if not is_embedded:
            self.postgres = Postgres(folder / "postgres")
            closing.callback(self.postgres.crash)
            self.redis = Redis(folder)
            closing.callback(self.redis.crash)
            self.environment |= {"DATABASE_URL": self.postgres.url, "REDIS_URL": self.redis.url}
        self.wire = Wire([free_port(), free_port()], Random(chance.random()))
        closing.callback(self.wire.shutdown)
        self.processes: dict[str, Process] = {}
        self.tokens: list[str] = []
        self.skewed_at: list[float] = []

    def start_server(self) -> None:
        for number, port in enumerate(self.wire.ports, 1):
            self._start(f"web {number}", arguments_of(ServiceName.WEB, bind=f"127.0.0.1:{port}", processes=1))
        for name in WORKERS:
            named = {"DATABASE_URL": f"{self.postgres.url}?application_name={name}"} if self.postgres else {}
            self._start(name, arguments_of(ServiceName.SCHEDULING, processes=1), **named)
        self._start("beat", arguments_of(ServiceName.BEAT))

    def start_launcher(self, token: str) -> None:
        self.tokens.append(token)
        options = [f"--url={self.wire.url}", f"--records={self.folder / 'records'}", "--vacate-s=1"]
        self._start(
            f"launcher {len(self.tokens)}", ["portal.cli", "launcher", "emulated", *options], TRANCHE_TOKEN=token
        )

    def revive(self) -> list[str]:
        """Start what has ended by itself, as a supervisor would."""
        ended = [name for name, process in self.processes.items() if process.has_ended]
        for name in ended:
            self.processes[name].start()
        return ended

    def wrong_cycles(self) -> list[str]:
        """The cycles that a worker had to run again, as it would if its engine had missed a change."""
        lines = (line for name in WORKERS for line in (self.folder / f"{name}.log").read_text().splitlines())
        return [line for line in lines if "The recheck of" in line or "The cycle of" in line]

    def faults(self) -> dict[str, Callable[[], None]]:
        """Each lasts until the call returns."""
        kinds = ("web", "worker", "beat", "launcher")
        found: dict[str, Callable[[], None]] = {f"kill {kind}": partial(self._kill, kind) for kind in kinds}
        found |= {"freeze a worker in a lock": self._freeze, "empty the broker": self._empty_broker}
        found["skew a launcher's clock"] = self._skew
        found["drop calls"] = partial(self._garble, "drop the call", "drop the answer")
        found["repeat calls"] = partial(self._garble, "repeat")
        if self.postgres and self.redis:
            found |= {
                "crash PostgreSQL": partial(self._crash, self.postgres),
                "kill Redis": partial(self._crash, self.redis),
            }
        return found

    def _start(self, name: str, arguments: list[str], **environment: str) -> None:
        self.processes[name] = Process(arguments, self.environment | environment, self.folder / f"{name}.log")
        self._closing.callback(self.processes[name].crash)

    def _last(self) -> None:
        time.sleep(self._chance.uniform(0.1, 1.2))

    def _kill(self, kind: str) -> None:
        """One of its kind, or sometimes all."""
        alike = [process for name, process in self.processes.items() if name.startswith(kind)]
        self._crash(*(alike if self._chance.random() < 0.25 else [self._chance.choice(alike)]))

    def _crash(self, *parts: Process | Postgres | Redis) -> None:
        for part in parts:
            part.crash()
        self._last()
        for part in parts:
            part.start()

    def _freeze(self) -> None:
        for turn in range(FREEZING_TRIES):
            with self._frozen(name := WORKERS[turn % len(WORKERS)]):
                if self._is_locking(name):
                    self._last()
                    return self._last()
            time.sleep(0.02)
        raise AssertionError("No worker was ever found holding a lock.")

    @contextmanager
    def _frozen(self, name: str) -> Iterator[None]:
        self.processes[name].signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[name].signal(signal.SIGCONT)

    def _is_locking(self, name: str) -> bool:
        if self.postgres:
            return self.postgres.is_locking(name)
        with closing(sqlite3.connect(self.folder / "data" / "tranche.sqlite3", timeout=1)) as database:
            try:
                database.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return True
        return False

    def _empty_broker(self) -> None:
        for _ in range(20):
            if self.redis:
                self.redis.empty()
            for message in (self.folder / "data" / "broker").glob("*.msg"):
                message.unlink(missing_ok=True)
            time.sleep(0.02)

    def _skew(self) -> None:
        hours = self._chance.choice([0, -26, -1, -0.1, 0.1, 3, 9000])
        self.skewed_at.append(time.time())
        self.wire.skews_s[self._chance.choice(self.tokens)] = round(hours * 3600)

    def _garble(self, *mishaps: str) -> None:
        self.wire.mishaps = mishaps
        self._last()
        self._last()
        self.wire.mishaps = ()
