"""docker-compose.yml without Docker: Compose reads the file, and its commands run here with its environment.

Only addresses differ. Redis is started by the file's command; the PostgreSQL is the tests', with a role of the file's
password.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families
from psycopg import sql

from portal.runtime.services import ServiceName
from tests.installation import eventually
from tests.servers import free_port

ROOT = Path(__file__).parents[3]
PUBLIC_URL = "https://tranche.example.org"
DOT_ENV = {
    "TRANCHE_PUBLIC_URL": PUBLIC_URL,
    "POSTGRES_PASSWORD": "p/o@s:t+g#r%es=",
    "REDIS_PASSWORD": "r/e@d:i+s#p%ss=",
    "TRANCHE_METRICS_TOKEN": "for-prometheus-only",
}
PASSWORD, JOB_SECRET = "a long password", "the job's own secret"


@pytest.fixture
def config(tmp_path):
    if not (compose := shutil.which("docker-compose", path=f"{os.environ['PATH']}:{ROOT}/.kubernetes/bin")):
        pytest.skip("It needs docker-compose, which .ci/install gets.")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def read(settings):
        (tmp_path / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in settings.items()))
        command, env = [compose, "config", "--format=json"], {"HOME": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return read


@pytest.mark.parametrize("name", ["TRANCHE_PUBLIC_URL", "POSTGRES_PASSWORD", "REDIS_PASSWORD"])
def test_no_secret_has_a_default(config, name):
    done = config(DOT_ENV | {name: ""})
    assert done.returncode
    assert f"{name} is missing" in done.stderr


def test_every_service_is_there_with_a_health_check_and_only_the_web_listens_and_on_loopback(config):
    services = json.loads(config(DOT_ENV).stdout)["services"]
    assert {name for name, each in services.items() if "healthcheck" in each} == {*ServiceName, "postgres", "redis"}
    assert [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())] == [
        ("web", "127.0.0.1")
    ]


class Stack(ExitStack):
    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder, self.processes = services, folder, {}
        self.port, self.redis_port = free_port(), free_port()
        self.database_url = self.enter_context(self._database())

    @contextmanager
    def _database(self):
        name, server = f"tranche_{uuid.uuid4().hex}", urlsplit(os.environ["DATABASE_URL"])
        made, used = self.services["postgres"]["environment"], self.services["web"]["environment"]
        assert used["DATABASE_URL"] == f"postgresql://{made['POSTGRES_USER']}@postgres/{made['POSTGRES_DB']}"
        with psycopg.connect(server.geturl(), autocommit=True) as connection:
            connection.execute(sql.SQL(f"CREATE USER {name} PASSWORD {{}}").format(made["POSTGRES_PASSWORD"]))
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
            try:
                yield f"postgresql://{name}@{server.netloc.rpartition('@')[2]}/{name}"
            finally:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
                connection.execute(f"DROP USER {name}")

    def _here(self, name, command):
        moved = {"--host=0.0.0.0": "--host=127.0.0.1", "--port=8000": f"--port={self.port}"}
        command = [moved.get(word, word) for word in command]
        command += ["--bind", "127.0.0.1", "--port", str(self.redis_port)] * (command[0] == "redis-server")
        command[1:1] = ["-p", str(self.redis_port)] * (command[0] == "redis-cli")
        addresses = {
            "postgresql://tranche@postgres/tranche": self.database_url,
            "redis://redis": f"redis://127.0.0.1:{self.redis_port}",
        }
        image = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TRANCHE_DATA": str(self.folder / "data"),
        }
        env = image | {key: addresses.get(value, value) for key, value in self.services[name]["environment"].items()}
        return {"args": command, "env": env, "cwd": self.folder}

    def run(self, name, *command):
        here = self._here(name, command or self.services[name]["command"])
        return subprocess.run(**here, capture_output=True, timeout=300)

    def up(self, name):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(**self._here(name, self.services[name]["command"]), stdout=log, stderr=log)
        self.processes[name] = process
        self.callback(self.stop, name)

    def stop(self, name):
        self.processes[name].terminate()
        return self.processes[name].wait(60)

    def is_healthy(self, name):
        return self.run(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()


@pytest.fixture
def stack(needs_postgresql, config, tmp_path):
    with Stack(json.loads(config(DOT_ENV).stdout)["services"], tmp_path) as stack:
        yield stack
        print(*map(stack.log, stack.processes))


def test_the_commands_of_the_file_run_a_lab_behind_a_proxy(stack):
    stack.up("redis")
    eventually(lambda: stack.is_healthy("redis"))
    setup_path = re.search(f"{PUBLIC_URL}(\\S+)", stack.run("migrate").stdout.decode())[1]
    assert not stack.is_healthy("web")
    assert not stack.is_healthy("scheduling")
    for name in ServiceName:
        stack.up(name)
    checked = stack.run("web", "python", str(ROOT / "manage.py"), "check", "--deploy", "--fail-level=WARNING")
    assert checked.returncode == 0, checked.stderr.decode()
    eventually(lambda: stack.is_healthy("web"), within_s=120)

    # A connection for each request, so that they fall to different processes.
    direct = httpx.Client(base_url=f"http://127.0.0.1:{stack.port}", headers={"Connection": "close"}, trust_env=False)
    direct.timeout = 60
    api = _with_token(direct, _set_up_through_a_proxy(direct, setup_path))
    _a_job_is_placed(direct, api)
    eventually(
        lambda: all(_metric(direct, "service_seen_timestamp_seconds", service=each) for each in [*ServiceName][1:])
    )
    assert [name for name in ServiceName if not stack.is_healthy(name)] == []

    for _ in range(40):
        direct.get("/api/v1/nothing?password=in-a-query")
    assert {_metric(direct, "http_requests_total", area="api", status="404") for _ in range(5)} == {40}

    backup = stack.folder / "backup.zip"
    backup.write_bytes(stack.run("web", "tranche", "backup", "-").stdout)
    refused = stack.run("migrate", "tranche", "restore", str(backup), "--replace").stderr
    assert b"Another Tranche is running" in refused
    refused = stack.run("migrate", "tranche", "restore", str(backup), "--replace", "--data=on-another-host").stderr
    assert b"Tranche is running on this database" in refused
    assert _metric(direct, "backup_timestamp_seconds") > 0

    assert [stack.stop(name) for name in reversed([*ServiceName][1:])] == [0] * 4
    stack.stop("redis")
    assert direct.get("/readyz").json().items() >= {("status", "degraded"), ("broker", "unreachable")}
    assert _metric(direct, "broker_up") == 0
    api("POST", "jobs", {"project": "a", "gpus_per_replica": 1}, "while-redis-is-down")
    assert stack.stop("web") == 0

    logs = "".join(map(stack.log, ServiceName))
    lines = [json.loads(line) for line in stack.log("web").splitlines()]
    told = [(each["level"], each.get("user")) for each in lines if each.get("request_id") == "while-redis-is-down"]
    assert told == [("ERROR", None), ("INFO", "admin")]
    secrets = [PASSWORD, JOB_SECRET, "in-a-query", setup_path.split("=")[1], *[*DOT_ENV.values()][1:]]
    assert [each for each in secrets if each in logs] == []
    assert not re.search("tranche_[0-9a-f]{48}", logs)


def _set_up_through_a_proxy(direct, setup_path):
    """Returns a token of the first administrator."""
    assert direct.get("/sign-in/").headers["Location"] == f"{PUBLIC_URL}/sign-in/"
    headers = {"Host": "tranche.example.org", "X-Forwarded-Proto": "https", "Origin": PUBLIC_URL}
    page = direct.get(setup_path, headers=headers)
    assert page.headers["Strict-Transport-Security"] == "max-age=31536000; includeSubDomains"

    def after(answer):
        cookies = answer.headers.get_list("Set-Cookie")
        assert all("; Secure" in each for each in cookies)
        jar = dict(each.split(";")[0].split("=") for each in cookies)
        return headers | {"Cookie": "; ".join(map("=".join, jar.items())), "X-CSRFToken": jar["csrftoken"]}

    form = {"lab_name": "Lab", "username": "admin", "password": PASSWORD}
    signed_in = direct.post(setup_path, data=form, headers=after(page))
    return direct.post("/api/v1/tokens", json={"name": "test"}, headers=after(signed_in)).json()["secret"]


def _with_token(direct, token):
    def call(method, path, body=None, request_id=""):
        headers = {"Authorization": f"Bearer {token}", "X-Request-ID": request_id}
        answer = direct.request(method, f"/api/v1/{path}", json=body, headers=headers)
        assert answer.is_success, answer.text
        return answer.json()

    return call


def _a_job_is_placed(direct, api):
    api("POST", "clusters", {"name": "h100", "nodes": 1})
    api("POST", "accounts", {"parent": "", "name": "a", "is_project": True})
    launcher = _with_token(direct, api("POST", "tokens", {"name": "test", "cluster": "h100"})["secret"])
    epoch = launcher("PUT", "launcher/inventory", {"launcher": "test", "epoch": None})["epoch"]
    api("POST", "jobs", {"project": "a", "gpus_per_replica": 8, "environment": {"KEY": JOB_SECRET}})
    [start] = launcher("GET", f"launcher/decisions?epoch={epoch}&after=0&wait_s=25")["decisions"]
    assert start["job"]["environment"]["KEY"] == JOB_SECRET


def _metric(direct, name, **labels):
    text = direct.get("/metrics", headers={"Authorization": "Bearer for-prometheus-only", "Host": "web:8000"}).text
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    return next(each.value for each in samples if (each.name, each.labels) == (f"tranche_{name}", labels))
