import json
import logging
import re
from contextvars import copy_context
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from celery.worker.request import Request
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from prometheus_client.parser import text_string_to_metric_families

from portal import calendar_feed
from portal.auth import tokens
from portal.celery import app
from portal.monitoring import heartbeats, logs
from portal.runtime.services import ServiceName
from scheduling.accounting import metering
from scheduling.models import Job
from tests.lab import HOUR

ALERTS = Path(__file__).parents[3] / "deploy/prometheus/alerts.yml"


@pytest.fixture
def scrape(client, settings):
    settings.METRICS_TOKEN = "for-prometheus"

    def figures():
        text = client.get("/metrics", headers={"Authorization": "Bearer for-prometheus", "Host": "10.0.0.7"}).text
        samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
        return {(each.name.removeprefix("tranche_"), *sorted(each.labels.values())): each.value for each in samples}

    return figures


@pytest.fixture
def lines(caplog):
    """What a production log would hold."""
    caplog.set_level(logging.INFO, "tranche.requests")
    caplog.handler.setFormatter(logs.Formatter(as_json=True, secrets=[]))
    return lambda: [json.loads(line) for line in caplog.text.splitlines()]


def database_is_away(*_):
    raise OperationalError("connection to db.internal refused")


def test_without_its_database_a_process_is_alive_but_not_ready(db, client, scrape):
    assert client.get("/readyz").json() == {"status": "ready", "database": "ok", "broker": "ok", "cycles": "ok"}
    with connection.execute_wrapper(database_is_away):
        assert client.get("/healthz").status_code == 200
        answer = client.get("/readyz")
        assert (answer.status_code, answer.json()["database"]) == (503, "unreachable")
        assert scrape()["database_up",] == 0


def test_it_is_not_ready_until_it_is_migrated(db, client):
    MigrationRecorder(connection).record_unapplied("portal", "0001_initial")
    answer = client.get("/readyz")
    assert (answer.status_code, answer.json()["database"]) == (503, "not migrated")


def test_only_their_own_token_reads_the_metrics(lab, client, settings):
    _, personal = tokens.issue_token(actor=lab.admin, name="test")
    for settings.METRICS_TOKEN in ("", "for-prometheus"):
        for header in ("", "Bearer ", "Bearer é", "Basic for-prometheus", f"Bearer {personal}"):
            assert client.get("/metrics", headers={"Authorization": header}).status_code == 401


def test_the_metrics_tell_the_state_of_the_lab(lab, scrape):
    lab.set_hours({lab.language: 100, lab.pretraining: 100})
    lab.run(gpus=8)
    lab.submit(gpus=2)
    lab.cycle()
    lab.submit(replicas=2, gpus=8)
    lab.cluster.nodes.filter(pk=lab.cluster.nodes.last().pk).update(drain_reason="A fan")
    lab.wait(hours=1)
    metering.meter(lab.cluster)
    expected = {
        ("gpus", "h100", "healthy"): 8,
        ("nodes", "draining", "h100"): 1,
        ("nodes", "down", "h100"): 0,
        ("held_gpus", "batch", "h100"): 10,
        ("running_jobs", "batch", "h100"): 2,
        ("queued_jobs", "batch", "h100"): 1,
        ("queued_jobs", "debug", "h100"): 0,
        ("queued_gpus", "batch", "h100"): 16,
        ("longest_wait_seconds", "batch", "h100"): HOUR,
        ("unconfirmed_seconds", "h100", "start"): HOUR,
        ("launcher_stale", "h100"): 1,
        ("decisions_total", "h100"): 2,
        ("budget_gpu_seconds", "h100", "language/pretraining"): 100 * HOUR,
        ("charged_gpu_seconds", "h100", "language/pretraining"): 8 * HOUR,
        ("service_seen_timestamp_seconds", "beat"): 0,
    }
    found = scrape()
    assert {key: found.get(key) for key in expected} == expected


def test_the_example_alerts_use_only_metrics_that_exist(lab, client, scrape):
    client.get("/sign-in/")
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    used = {name for rule in rules for name in re.findall(r"tranche_(\w+)", rule["expr"])}
    assert len(used) > 10
    assert used <= {key[0] for key in scrape()}


def test_a_service_is_well_only_while_it_works_on_this_host(lab):
    heartbeats.record(ServiceName.BEAT, "another host")
    assert not heartbeats.is_working_here(ServiceName.BEAT)
    heartbeats.record(ServiceName.BEAT, heartbeats.socket.gethostname())
    assert heartbeats.is_working_here(ServiceName.BEAT)
    lab.traveller.shift(timedelta(minutes=3))
    assert not heartbeats.is_working_here(ServiceName.BEAT)


def test_a_request_is_logged_under_the_id_in_its_answer(lab, client, lines):
    client.force_login(lab.leader)
    made = client.get("/people/?q=somebody", headers={"X-Request-ID": "not one: it has spaces"})["X-Request-ID"]
    assert client.get("/nowhere/", headers={"X-Request-ID": "the-proxys"})["X-Request-ID"] == "the-proxys"
    first, second = lines()
    assert re.fullmatch("[0-9a-f]{32}", made)
    told = {"message": "GET /people/", "status": 200, "route": "people", "user": "leader", "request_id": made}
    assert {key: first[key] for key in told} == told
    assert (second["status"], second["request_id"]) == (404, "the-proxys")


def test_a_fault_is_logged_with_its_request_and_without_the_key_in_its_address(lab, client, lines):
    path, client.raise_request_exception = calendar_feed.path_for(lab.leader, lab.cluster), False
    with connection.execute_wrapper(database_is_away):
        answer = client.get(path)
    fault, request = lines()
    assert fault["message"] == "Internal Server Error: /clusters/h100/calendar/[hidden].ics"
    assert "OperationalError" in fault["exception"]
    assert fault["request_id"] == request["request_id"] == answer["X-Request-ID"]
    assert request["message"] == "GET /clusters/h100/calendar/[hidden].ics"


def test_a_task_logs_under_the_id_of_the_request_that_sent_it(lines):
    @app.task(shared=False)
    def complain():
        logging.getLogger("test").warning("In a worker")

    def send():
        logs.request_id.set("the-request")
        complain.apply_async(queue="traced")

    with app.connection_for_read() as link, link.SimpleQueue("traced") as queue:
        copy_context().run(send)
        message = queue.get(timeout=60)
        copy_context().run(Request(message, app=app, task=complain).execute)
        message.ack()
    assert [(each["message"], each["request_id"]) for each in lines()] == [("In a worker", "the-request")]


def formatted(message, as_json=False, error=None):
    record = logging.LogRecord("test", logging.ERROR, "", 0, message, None, error)
    return logs.Formatter(as_json=as_json, secrets=["a-configured-secret", ""]).format(record)


@pytest.mark.parametrize(
    ("message", "logged"),
    [
        (f"Bearer tranche_{'a1' * 24}.", "Bearer tranche_[hidden]."),
        ("Cannot reach redis://:p%40ss@redis/0", "Cannot reach redis://[hidden]@redis/0"),
        ("Error handling /setup/?key=abc now", "Error handling /setup/?[hidden] now"),
        ("It was a-configured-secret", "It was [hidden]"),
        ("Is it so? Yes.\nERROR forged", "Is it so? Yes.\\nERROR forged"),
    ],
)
def test_a_line_holds_no_secret_and_is_one_line(message, logged):
    assert formatted(message).endswith(f" ERROR test: {logged}")


def test_a_row_that_the_database_refuses_is_not_quoted(lab):
    secret = "the job's" + " own secret"
    job = lab.submit(command=["train", secret])
    with pytest.raises(IntegrityError) as caught, transaction.atomic():
        Job.objects.filter(pk=job.pk).update(replicas=None)
    assert ("own secret" in str(caught.value)) == (connection.vendor == "postgresql")
    # As Celery tells of a task that fails.
    line = formatted(f"Task raised unexpected: {caught.value!r}", True, (caught.type, caught.value, caught.tb))
    assert "own secret" not in line
    assert json.loads(line)["exception"].count("replicas") >= 2
