"""A PostgreSQL and a Redis that nothing else uses, on loopback."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import psycopg
import redis

from benchmarks.harness import until


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Postgres:
    def __init__(self, folder: Path) -> None:
        found = shutil.which("pg_ctl") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), default="")
        if not found:
            raise SystemExit("PostgreSQL's pg_ctl is not installed.")
        self._program, self._folder, port = found, folder, free_port()
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        folder.mkdir()
        if self._user:
            folder.parent.chmod(0o711)
            shutil.chown(folder, self._user)
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self._options = f"-c port={port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._control("initdb", "-o", "--username=postgres --auth=trust --encoding=UTF8 --no-sync")
        self.start()

    def start(self) -> None:
        self._control("start", "-o", self._options, "-l", str(self._folder / "log"))

    def crash(self) -> None:
        """With no checkpoint, so that the next start has to recover."""
        self._control("stop", "--mode=immediate")

    def is_locking(self, application: str) -> bool:
        query = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s AND backend_xid IS NOT NULL"
        with psycopg.connect(self.url) as connection:
            return bool(connection.execute(query, [application]).fetchall())

    def _control(self, *arguments: str) -> None:
        command = [self._program, "--silent", "-D", str(self._folder), *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)


class Redis:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}"
        self.start()

    def start(self) -> None:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        until(self._answers)

    def crash(self) -> None:
        self._process.kill()
        self._process.wait()

    def empty(self) -> None:
        redis.Redis(port=self._port, host="127.0.0.1").flushall()

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
