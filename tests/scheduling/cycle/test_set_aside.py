"""A fault of one job stays with that job, and any other is told."""

from dataclasses import replace

import pytest
from django.db import OperationalError

from scheduling.cycle import queue_status, run, watchdog
from scheduling.engine import Engine, Notice, Reason, Start
from scheduling.jobs import actions, notifications
from scheduling.models import Job
from tests.lab import HOUR

WHY = Reason("test", "Wrong on purpose.")


@pytest.fixture
def lab(lab):
    lab.set_hours({lab.pretraining: 8000, lab.detection: 16_000})
    return lab


def decided(lab):
    return sorted((each.kind, each.attempt.job_id) for each in lab.cycle())


def aside(lab):
    return [row.job_id for row in lab.cluster.set_aside.in_force()]


def fail_on_decisions_about(monkeypatch, *job_ids):
    def tell(decisions):
        if {each.attempt.job_id for each in decisions} & set(job_ids):
            raise ValueError("a private command")

    monkeypatch.setattr(notifications, "notify_of_decisions", tell)


@pytest.mark.parametrize("fault", ["overfull", "half a gang", "no such node", "protected", "not running", "twice"])
def test_a_rejected_decision_sets_aside_its_job_and_the_rest_commits(lab, monkeypatch, fault):
    running = lab.run(gpus=8)
    gang, small, decide = lab.submit(gpus=8, replicas=2, priority=-1), lab.submit(), Engine.decide
    wrong = {
        "overfull": [Start(gang.pk, ("node001", "node002"), 2**31, WHY)],
        "half a gang": [Start(gang.pk, ("node002",), 2**31, WHY)],
        "no such node": [Start(gang.pk, ("x", "y"), 2**31, WHY)],
        "protected": [Notice(running.pk, 2**31, WHY)],
        "not running": [Notice(gang.pk, 2**31, WHY)],
        "twice": [Start(gang.pk, ("node002",), 2**31, WHY), Notice(gang.pk, 2**31, WHY)],
    }[fault]
    monkeypatch.setattr(Engine, "decide", lambda *args: [*decide(*args), *wrong])
    assert decided(lab) == [("start", small.pk)]
    assert aside(lab) == [wrong[0].job]
    assert small.attempts.get().nodes != running.attempts.get().nodes


@pytest.mark.parametrize("step", ["load", "decide", "commit"])
def test_an_exception_of_one_job_sets_aside_that_job_alone(lab, monkeypatch, step):
    queue, decide = [lab.submit(actor=lab.researcher) for _ in range(7)], Engine.decide
    faulty = queue.pop(4)
    if step == "load":
        Job.objects.filter(pk=faulty.pk).update(tolerations=5)
    elif step == "decide":
        monkeypatch.setattr(
            Engine, "decide", lambda *args: [replace(e, job=e.job + 0 // (e.job - faulty.pk)) for e in decide(*args)]
        )
    else:
        fail_on_decisions_about(monkeypatch, faulty.pk)
    assert decided(lab) == [("start", job.pk) for job in queue]
    [standing] = queue_status.standings_of(faulty)
    assert (aside(lab), standing.code, lab.cluster.failing_since) == ([faulty.pk], "set-aside", None)
    assert "private" not in standing.text
    for person in (lab.operator, lab.researcher):
        assert lab.inbox(person)[-1] == f"The scheduler of h100 has set aside job {faulty.pk}"


def test_a_job_that_is_set_aside_is_tried_again_and_nobody_is_told_twice(lab, monkeypatch):
    job = lab.submit()
    fail_on_decisions_about(monkeypatch, job.pk)
    for _ in range(2):
        assert (decided(lab), aside(lab)) == ([], [job.pk])
        lab.wait(minutes=5)
    monkeypatch.undo()
    assert (decided(lab), aside(lab)) == ([("start", job.pk)], [])
    assert len(lab.inbox(lab.operator)) == job.notes.count() == 1


def test_a_running_job_that_cannot_be_given_notice_keeps_its_gpus_and_another_gives_way(lab, monkeypatch):
    other = lab.run(gpus=8, min_runtime_s=0)
    lab.wait(minutes=10)
    faulty = lab.run(gpus=8, min_runtime_s=0)
    lab.wait(minutes=10)
    fail_on_decisions_about(monkeypatch, faulty.pk)
    lab.submit(lab.detection, gpus=8)
    assert (decided(lab), aside(lab)) == ([("notice", other.pk)], [faulty.pk])


def test_a_job_that_fails_whenever_it_preempts_is_set_aside_and_not_its_victims(lab, monkeypatch):
    for _ in range(2):
        lab.run(gpus=8, min_runtime_s=0)
    faulty = lab.submit(lab.detection, gpus=8, min_runtime_s=HOUR)
    monkeypatch.setattr(
        notifications, "notify_of_decisions", lambda told: [1 / (each.for_job_id - faulty.pk) for each in told]
    )
    assert (decided(lab), aside(lab)) == ([], [faulty.pk])


def test_a_whole_array_of_faulty_jobs_holds_up_nobody(lab):
    array, sound = lab.submit(copies=60, actor=lab.researcher).array, lab.submit()
    Job.objects.filter(array=array).update(tolerations=5)
    assert (decided(lab), len(aside(lab))) == ([("start", sound.pk)], 60)


def test_a_job_that_is_cancelled_while_the_engine_decides_does_not_start_and_the_others_do(lab, monkeypatch):
    job, other, decide = lab.submit(), lab.submit(), Engine.decide
    monkeypatch.setattr(Engine, "decide", lambda *args: actions.cancel(actor=lab.leader, job=job) and decide(*args))
    assert (decided(lab), aside(lab)) == ([("start", other.pk)], [])


def test_a_failure_that_is_no_jobs_is_on_every_page_probe_and_inbox_until_it_ends(lab, monkeypatch, client, settings):
    job, settings.METRICS_TOKEN = lab.submit(), "token"
    client.force_login(lab.operator)

    def signs():
        metrics = client.get("/metrics", headers={"Authorization": "Bearer token"}).text
        pages = ["/", "/clusters/h100/", "/clusters/h100/queue/", "/clusters/h100/launcher/", f"/jobs/{job.pk}/"]
        said = {"scheduler of h100 is failing" in client.get(path).text for path in pages}
        return client.get("/readyz").json()["cycles"], 'tranche_cycle_failing{cluster="h100"} 1' in metrics, said

    monkeypatch.setattr(Engine, "__init__", lambda *_, **__: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            lab.cycle()
        lab.wait(seconds=10)
    assert (signs(), aside(lab)) == (("failing", True, {True}), [])
    monkeypatch.undo()
    assert decided(lab) == [("start", job.pk)]
    assert signs() == ("ok", False, {False})
    assert lab.inbox(lab.operator) == ["The scheduler of h100 is failing", "The scheduler of h100 works again"]


def test_a_database_that_is_away_blames_no_job(lab, monkeypatch):
    def away(_):
        raise OperationalError

    lab.submit()
    monkeypatch.setattr(notifications, "notify_of_decisions", away)
    with pytest.raises(OperationalError):
        run.run_cycle(lab.cluster)
    assert aside(lab) == []


def test_operators_are_told_once_when_no_cycle_runs(lab, client):
    lab.cycle()
    for _ in range(3):
        lab.wait(seconds=100)
        watchdog.record_overdue()
    assert lab.inbox(lab.operator) == ["The scheduler of h100 has stopped"]
    assert client.get("/readyz").json().items() >= {("status", "degraded"), ("cycles", "overdue")}


def test_a_waiting_job_says_that_the_cycles_have_stopped(lab, client):
    lab.cycle()
    job, lab.launcher_answers_while_waiting = lab.submit(replicas=2, gpus=8), True
    client.force_login(lab.leader)
    lab.wait(minutes=3)
    assert "The scheduler of h100 has stopped" in client.get(f"/jobs/{job.pk}/").text
