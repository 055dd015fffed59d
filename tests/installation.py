"""A real installation for a test: `tranche serve` or `tranche demo` in processes of its own, on the tests' stack."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

TRANCHE = [sys.executable, "-m", "portal.cli"]


def eventually(probe, within_s=60):
    """The probe's first truthy answer. The limit only ends a test that hangs."""
    deadline = time.monotonic() + within_s
    while not (answer := probe()):
        assert time.monotonic() < deadline, "It never came to pass."
        time.sleep(0.1)
    return answer


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Installation:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.log = folder / "log.txt"
        self.processes = []

    def tranche(self, *arguments, **environment):
        """Run a command to its end, against this installation."""
        command, env = [*TRANCHE, *map(str, arguments)], self.environment | environment
        return subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True, timeout=300)

    def spawn(self, *arguments, **environment):
        with self.log.open("a") as log:
            command, env = [*TRANCHE, *map(str, arguments)], self.environment | environment
            process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, text=True)
        self.processes.append(process)
        return process

    def start(self, command="serve", port=0):
        self.server = self.spawn(command, "--port", port)
        assert select.select([self.server.stdout], [], [], 240)[0], self.log.read_text()
        self.greeting = self.server.stdout.readline()
        assert "http" in self.greeting, self.log.read_text()
        self.setup_url = re.search(r"http://\S+", self.greeting)[0]
        self.url = self.environment["TRANCHE_URL"] = f"http://{urlsplit(self.setup_url).netloc}"
        return self

    def start_launcher(self, token, *options):
        return self.spawn("launcher", "emulated", "--vacate-s=1", *options, TRANCHE_TOKEN=token)

    def python(self, code):
        """Run code with this installation's Django loaded, and return what it prints."""
        command = [sys.executable, "-m", "django", "shell", "--no-imports", "--command", code]
        done = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def stop(self):
        for process in reversed(self.processes):
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=30)
        self.processes = []


@contextmanager
def _own_database(template=None):
    server = os.environ.get("DATABASE_URL")
    if not server:
        yield {}
        return
    name = f"tranche_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template or 'template1'}")
        try:
            yield {"DATABASE_URL": urlsplit(server)._replace(path=f"/{name}").geturl()}
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _installation_in(folder, template=None):
    with _own_database(template) as database:
        own = {
            "TRANCHE_DATA": str(folder / "data"),
            "TRANCHE_REDIS_PREFIX": f"tranche-{uuid.uuid4().hex}:",
            "DJANGO_SETTINGS_MODULE": "portal.settings",
            "XDG_CONFIG_HOME": str(folder / "config"),
            "no_proxy": "*",
        }
        installation = Installation(folder, os.environ | own | database)
        try:
            yield installation
        finally:
            installation.stop()
            if installation.log.exists():
                print(installation.log.read_text())


@pytest.fixture
def bare_machine(tmp_path):
    """An empty folder and database, with nothing running yet."""
    with _installation_in(tmp_path) as installation:
        yield installation


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    with _installation_in(tmp_path_factory.mktemp("migrated")) as installation:
        assert (done := installation.tranche("migrate")).returncode == 0, done.stderr
        yield installation


def copy_of(migrated, folder):
    shutil.copytree(migrated.folder / "data", folder / "data")
    return _installation_in(folder, urlsplit(migrated.environment.get("DATABASE_URL", "")).path[1:])


@pytest.fixture
def machine(tmp_path, migrated):
    """The same after `tranche migrate`, whose result is copied, because it takes seconds."""
    with copy_of(migrated, tmp_path) as installation:
        yield installation


@pytest.fixture
def installation(machine):
    """An empty `tranche serve`."""
    return machine.start()
