"""A real installation for a test: `tranche serve` or `tranche demo` in processes of its own, on the tests' stack."""

import fcntl
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

TRANCHE = [sys.executable, "-m", "portal.cli"]
MIGRATED = "TRANCHE_TESTS_MIGRATED"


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


def _on_the_server(statement):
    if server := os.environ.get("DATABASE_URL"):
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(statement)


def _installation(folder, database):
    own = {
        "TRANCHE_DATA": str(folder / "data"),
        "TRANCHE_REDIS_PREFIX": f"tranche-{uuid.uuid4().hex}:",
        "DJANGO_SETTINGS_MODULE": "portal.settings",
        "XDG_CONFIG_HOME": str(folder / "config"),
        "no_proxy": "*",
    }
    if server := os.environ.get("DATABASE_URL"):
        own["DATABASE_URL"] = urlsplit(server)._replace(path=f"/{database}").geturl()
    return Installation(folder, os.environ | own)


@contextmanager
def _installation_in(folder, template="template1"):
    _on_the_server(f"CREATE DATABASE {(name := f'tranche_{uuid.uuid4().hex}')} TEMPLATE {template}")
    installation = _installation(folder, name)
    try:
        yield installation
    finally:
        try:
            installation.stop()
        finally:
            _on_the_server(f"DROP DATABASE {name} WITH (FORCE)")
        if installation.log.exists():
            print(installation.log.read_text())


@pytest.fixture
def bare_machine(tmp_path):
    """An empty folder and database, with nothing running yet."""
    with _installation_in(tmp_path) as installation:
        yield installation


def pytest_configure(config):
    """The workers inherit a folder, in which the first that needs it migrates a database for all of them."""
    if not hasattr(config, "workerinput"):
        folder = Path(tempfile.gettempdir(), f"tranche_migrated_{uuid.uuid4().hex}")
        folder.mkdir(mode=0o700)
        os.environ[MIGRATED] = str(folder)
        config.add_cleanup(lambda: shutil.rmtree(folder))
        config.add_cleanup(lambda: _on_the_server(f"DROP DATABASE IF EXISTS {folder.name} WITH (FORCE)"))


@pytest.fixture(scope="session")
def migrated():
    """A folder with the `data` of a migrated installation. Its database in PostgreSQL has the folder's name."""
    folder = Path(os.environ[MIGRATED])
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "data").exists():
            _on_the_server(f"CREATE DATABASE {folder.name}")
            assert (done := _installation(folder, folder.name).tranche("migrate")).returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="session")
def django_db_setup(migrated, django_db_blocker):
    """In place of pytest-django's, which would run every migration again in each worker."""
    from django.conf import settings
    from django.db import connection
    from django.test.utils import setup_databases, teardown_databases

    test = settings.DATABASES["default"]["TEST"]
    if connection.vendor == "sqlite":
        shutil.copy(migrated / "data/tranche.sqlite3", test["NAME"])
    else:
        _on_the_server(f"CREATE DATABASE {test['NAME']} TEMPLATE {migrated.name}")
    with django_db_blocker.unblock():
        databases = setup_databases(verbosity=0, interactive=False, keepdb=True, serialized_aliases=())
    yield
    with django_db_blocker.unblock():
        teardown_databases(databases, verbosity=0)


def copy_of(migrated, folder):
    shutil.copytree(migrated / "data", folder / "data")
    return _installation_in(folder, migrated.name)


@pytest.fixture
def machine(tmp_path, migrated):
    """The same after `tranche migrate`, whose result is copied, because it takes seconds."""
    with copy_of(migrated, tmp_path) as installation:
        yield installation


@pytest.fixture
def installation(machine):
    """An empty `tranche serve`."""
    return machine.start()
