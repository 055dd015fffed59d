"""An engine that stays in a worker learns of every change, and costs only what has changed."""

import re
from datetime import timedelta
from random import Random

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from budgets import clock
from budgets.access import Access
from budgets.errors import Refusal
from governance.plans import edits
from scheduling.clusters import drains, pause_and_stop, protection_grants
from scheduling.clusters.contracts import Contracts, set_term
from scheduling.cycle import change_log, change_tracking, cluster_setup, job_records, resident
from scheduling.cycle.snapshot import ClusterState
from scheduling.jobs import actions, checkpoints, renew_and_upgrade
from scheduling.jobs.edits import change, hand_over
from scheduling.models import ClusterChange, Job, Node
from tests.concurrency import at_once
from tests.lab import HOUR
from tests.scheduling.cycle.workers import CheckedWorkers

DAY = 24 * HOUR


@pytest.fixture
def lab(lab):
    lab.set_hours({lab.pretraining: 8000, lab.evals: 8000, lab.detection: 16_000})
    return lab


@pytest.fixture
def workers(monkeypatch):
    yield (workers := CheckedWorkers(monkeypatch, Random(0)))
    workers.check()
    assert workers.done["engine kept"]


def kept(lab):
    return resident._kept[lab.cluster.pk][1]


def started(decisions):
    return [each.attempt.job_id for each in decisions if each.kind == "start"]


def test_every_table_that_an_engine_is_built_from_is_tracked(lab):
    lab.publish(edits.cap(lab.cluster, lab.language, 16))
    lab.open_window(50, 51)
    lab.run(gpus=8, replicas=2, min_runtime_s=0)
    lab.submit(lab.detection)
    lab.cycle()
    lab.wait(days=100)
    with CaptureQueriesContext(connection) as queries:
        ClusterState(lab.cluster)
    read = {table for query in queries for table in re.findall(r"\w+", query["sql"])}
    read &= set(connection.introspection.table_names())
    assert "scheduling_window" in read
    # The first is read in every cycle. Provisional budgets read a date from the second, which comes with budgets.
    assert read - {"scheduling_enginestate", "budgets_ledgerentry"} <= change_tracking.TRACKED.keys()


def test_no_record_is_made_from_a_column_that_is_not_tracked(lab):
    lab.run()
    contracts = Contracts(lab.cluster)
    with CaptureQueriesContext(connection) as queries:
        assert job_records.JobRecords(lab.cluster, contracts, clock.now(), ()).attempts
    selected = " ".join(query["sql"].partition(" FROM ")[0] for query in queries)
    untracked = change_tracking.TRACKED["scheduling_attempt"].ignored
    assert [name for name in ("leave_by", *untracked) if f'"scheduling_attempt"."{name}"' in selected] == ["leave_by"]


def test_a_change_is_seen_however_many_cycles_pass_before_it_commits(lab_of_many):
    lab = lab_of_many
    with transaction.atomic():
        job = lab.submit()
        # SQLite has one writer at a time.
        for _ in range(2 * (connection.vendor == "postgresql")):
            assert at_once(lab.cycle)
    assert started(lab.cycle()) == [job.pk]


def test_plain_sql_is_noticed_too(lab):
    Node.objects.update(foreign_gpus=8)
    first, second = lab.submit(gpus=8), lab.submit(gpus=8)
    assert lab.cycle() == []
    with connection.cursor() as cursor:
        cursor.execute("UPDATE scheduling_job SET priority = 1 WHERE id = %s", [second.pk])
        cursor.execute("UPDATE scheduling_node SET foreign_gpus = 0 WHERE name = 'node001'")
    assert started(lab.cycle()) == [second.pk] != [first.pk]


def test_each_change_of_a_waiting_job_reaches_every_worker(lab, workers):
    other = lab.add_cluster("b200")
    lab.run(gpus=8, replicas=2, min_runtime_s=8 * HOUR)
    job = lab.submit(min_runtime_s=0)
    for step in (
        lambda: renew_and_upgrade.upgrade(actor=lab.leader, job=job, min_runtime_s=3000),
        lambda: change(actor=lab.leader, job=job, priority=2),
        lambda: change(actor=lab.leader, job=job, min_runtime_s=2000),
        lambda: actions.act_on_many(actor=lab.leader, action=actions.Action.HOLD, job_ids=[job.pk]),
        lambda: actions.act_on_many(actor=lab.leader, action=actions.Action.RELEASE, job_ids=[job.pk]),
        lambda: hand_over([job], Access(lab.researcher), lab.admin),
        lambda: lab.publish(*edits.contract(lab.cluster, {"notice_s": 77})),
        lambda: set_term(lab.cluster, lab.language, "notice_s", 88),
        lambda: change(actor=lab.leader, job=job, clusters=["b200"]),
        lambda: lab.cycle(other),
    ):
        lab.wait(seconds=1)
        step()
        lab.cycle()
    assert job.attempts.get().cluster == other


def test_each_change_of_an_attempt_reaches_every_worker(lab, workers):
    job = lab.submit(min_runtime_s=0, replicas=2, gpus=8)
    for step in (
        lambda: None,
        lambda: None,
        lambda: lab.report(job, "started", at=job.submitted_at),
        lambda: renew_and_upgrade.upgrade(actor=lab.leader, job=job, min_runtime_s=1),
        lambda: checkpoints.report_checkpoint(actor=lab.leader, job=job),
        lambda: change(actor=lab.leader, job=job, priority=-1),
        lab.submit,
        lambda: pause_and_stop.set_pause(actor=lab.operator, cluster=lab.cluster, reason="A test"),
        lambda: lab.report(job, "ended", interrupted=True),
        lambda: pause_and_stop.set_pause(actor=lab.operator, cluster=lab.cluster, reason=None),
    ):
        lab.wait(seconds=1)
        step()
        lab.cycle()
    assert (job.attempts.get().outcome, Job.objects.last().state) == ("preempted", "running")


def test_what_a_cycle_saw_and_did_before_a_rollback_is_forgotten(lab):
    job = lab.submit(gpus=8, replicas=2)
    with transaction.atomic():
        urgent = lab.submit(gpus=8, replicas=2, priority=1)
        assert started(lab.cycle()) == [urgent.pk]
        lab.cycle()
        transaction.set_rollback(True)
    rolled_back = resident._kept.pop(lab.cluster.pk)
    Node.objects.update(foreign_gpus=8)
    assert lab.cycle() == lab.cycle() == []
    Node.objects.update(foreign_gpus=0)
    resident._kept[lab.cluster.pk] = rolled_back
    assert started(lab.cycle()) == [job.pk]


def test_a_submission_is_checked_against_the_nodes_as_they_are_now(lab):
    def submit_wide():
        return lab.submit(gpus=8, replicas=2, held=True)

    lab.cycle()
    assert cluster_setup.setup_of(lab.cluster) is cluster_setup.setup_of(lab.cluster)
    with transaction.atomic():
        Node.objects.filter(name="node001").update(taints=["spare"])
        for _ in range(2):
            with pytest.raises(Refusal, match="can never fit"):
                submit_wide()
            lab.cycle()
        transaction.set_rollback(True)
    assert submit_wide()
    with transaction.atomic():
        Node.objects.update(gpus=4)
        assert cluster_setup.setup_of(lab.cluster).nodes[0].gpus == 4
        transaction.set_rollback(True)
    assert submit_wide()


def test_the_log_is_pruned_and_a_worker_that_is_too_far_behind_builds_its_engine_again(lab, monkeypatch):
    monkeypatch.setattr(change_log, "KEPT_CHANGES", 3)
    monkeypatch.setattr(change_log, "_PRUNED_EVERY", 1)
    Node.objects.update(foreign_gpus=8)
    lab.cycle()
    behind, job = resident._kept.pop(lab.cluster.pk), lab.submit()
    for _ in range(6):
        lab.cycle()
    assert ClusterChange.objects.count() <= 4
    Node.objects.update(foreign_gpus=0)
    resident._kept[lab.cluster.pk] = behind
    assert started(lab.cycle()) == [job.pk]


def test_the_recheck_reads_the_database_and_blames_no_job_for_an_engine_that_is_wrong(lab):
    running = lab.run(gpus=8, replicas=2)
    lab.cycle()
    kept(lab).engine.end(running.pk, kept(lab).now_s)
    lab.submit(gpus=8)
    assert (lab.cycle(), lab.cluster.set_aside.count()) == ([], 0)


def test_a_cycle_makes_records_only_of_the_jobs_that_have_changed(lab, monkeypatch):
    lab.run(gpus=8, replicas=2, min_runtime_s=8 * HOUR)
    lab.submit(copies=50)
    lab.cycle()
    made, job_record, engine = [], job_records.job_record, kept(lab).engine
    monkeypatch.setattr(job_records, "job_record", lambda job, *more: made.append(job.pk) or job_record(job, *more))
    job = lab.submit()
    lab.wait(minutes=5)
    lab.cycle()
    assert kept(lab).engine is engine
    drains.set_drain(actor=lab.operator, node=lab.cluster.nodes.first(), reason="A fan has failed.")
    lab.wait(hours=1)
    lab.pace(lab.pretraining)
    lab.cycle()
    assert made == [job.pk]


def test_windows_are_booked_far_ahead_only_while_a_job_has_long_protection(lab):
    def days_booked():
        lab.cycle()
        return len(kept(lab).engine.memory()["windows"])

    lab.open_window(1, 3, gpus=8, recurrence="FREQ=DAILY")
    terms = {"project": lab.pretraining, "cluster": lab.cluster, "protection_s": 30 * DAY, "reason": "A long run"}
    protection_grants.grant_protection(actor=lab.leader, expires_at=clock.now() + timedelta(minutes=10), **terms)
    assert days_booked() == 3
    job = lab.submit(min_runtime_s=10 * DAY, resumable=False, gpus=8, replicas=2)
    lab.wait(minutes=20)
    assert days_booked() == 22
    actions.cancel(actor=lab.leader, job=job)
    assert days_booked() == 3
