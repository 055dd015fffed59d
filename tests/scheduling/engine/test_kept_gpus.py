"""Whoever keeps a GPU from others pays for it, or loses it."""

from dataclasses import replace

import pytest

from scheduling.engine import JobClass, NoticeWithdrawal
from tests.scheduling.engine.bench import NOTICE_S, Bench


def a_preemption():
    cluster = Bench(1, {"victim": 7, "claimant": 1})
    victim = cluster.place("victim", 8, 0)
    claimant = cluster.submit("claimant", 8, kind="debug", hours=0.25)
    assert cluster.victims() == {victim}
    return cluster, victim, claimant


def test_a_job_pays_for_its_gpus_from_its_victims_notice_on():
    cluster, _, claimant = a_preemption()
    cluster.wait(0.1)
    assert cluster.started_after_s(claimant) == NOTICE_S
    assert cluster.paid_gpu_hours(claimant) == 8 * NOTICE_S / 3600


def test_it_stops_paying_for_the_hold_when_its_victim_leaves_early():
    cluster, victim, claimant = a_preemption()
    cluster.wait(1 / 60)
    cluster.end(victim)
    cluster.wait(1)
    assert cluster.paid_gpu_hours(claimant) == 8 / 60


def test_it_does_not_pay_for_a_victim_that_leaves_late():
    cluster, victim, claimant = a_preemption()
    cluster.ends[victim] = cluster.now + NOTICE_S + 200, True
    cluster.wait(1)
    assert cluster.paid_gpu_hours(claimant) == 8 * NOTICE_S / 3600


def test_a_cancelled_job_pays_for_the_whole_of_a_notice_that_stands():
    cluster, victim, claimant = a_preemption()
    cluster.withdraw(claimant)
    cluster.end(victim)
    cluster.wait(1)
    assert cluster.paid_gpu_hours(claimant) == 8 * NOTICE_S / 3600
    assert cluster.engine.scores(cluster.now)[cluster.ids["claimant"]] > 0


def test_so_does_a_job_that_is_changed_into_one_that_must_wait():
    cluster, _, claimant = a_preemption()
    cluster.withdraw(claimant)
    cluster.engine.submit(replace(cluster.jobs[claimant], job_class=JobClass.FREE), cluster.now)
    cluster.wait(1)
    assert cluster.paid_gpu_hours(claimant) == 8 * NOTICE_S / 3600


def test_a_needless_notice_is_withdrawn_but_still_paid_for():
    cluster, victim, claimant = a_preemption()
    cluster.change(victim, notice_for=claimant)
    cluster.wait(1 / 60)
    cluster.withdraw(claimant)
    assert [(type(each), each.job) for each in cluster.decide()] == [(NoticeWithdrawal, victim)]
    cluster.wait(1)
    assert cluster.running.keys() == {victim}
    assert cluster.paid_gpu_hours(claimant) == 8 * NOTICE_S / 3600


def test_a_notice_stands_if_another_job_would_cause_it_again():
    cluster, victim, claimant = a_preemption()
    cluster.change(victim, notice_for=claimant)
    cluster.wait(1 / 60)
    cluster.withdraw(claimant)
    second = cluster.submit("claimant", 8, kind="debug", hours=0.25)
    assert cluster.decide() == []
    cluster.wait(0.1)
    assert cluster.started_after_s(second) == NOTICE_S


def a_promise():
    cluster = Bench(8, {"honest": 32, "squatter": 32})
    cluster.place("honest", 8, 0, protected_h=8)
    gang = cluster.submit("squatter", 64, hours=0.1)
    cluster.wait(1)
    assert gang in cluster.engine.promises()
    return cluster, gang


def test_a_promise_costs_what_it_keeps_from_other_projects():
    cluster, gang = a_promise()
    for _ in range(3):
        cluster.submit("honest", 8, hours=8)
    cluster.wait(6)
    cluster.withdraw(gang)
    cluster.decide()
    assert cluster.paid_gpu_hours(gang) == 6 * 24


@pytest.mark.parametrize(("project", "fields"), [("squatter", {}), ("honest", {"kind": "free"})])
def test_a_promise_that_blocks_no_charged_job_of_another_project_costs_nothing(project, fields):
    cluster, gang = a_promise()
    cluster.submit(project, 8, hours=8, **fields)
    cluster.wait(6)
    cluster.withdraw(gang)
    cluster.decide()
    assert cluster.charges == []


def test_a_promise_costs_nothing_while_the_scheduler_is_stopped():
    cluster, gang = a_promise()
    cluster.submit("honest", 8, hours=8)
    cluster.decide()
    cluster.now += 5 * 3600
    cluster.withdraw(gang)
    cluster.decide()
    assert cluster.paid_gpu_hours(gang) == 8 * cluster.policy.review_s / 3600


@pytest.mark.parametrize("kind", ["batch", "free"])
def test_an_idle_job_loses_its_gpus_to_anyone_once_it_is_unprotected(kind):
    cluster = Bench(1, {"idler": 8, "other": 0})
    idler = cluster.place("idler", 8, 0, protected_h=1)
    cluster.change(idler, idle=True)
    cluster.submit("other", 1, kind=kind)
    cluster.wait(0.9)
    assert cluster.notices() == []
    cluster.wait(0.2)
    assert [(each.job, each.reason.code) for each in cluster.notices()] == [(idler, "idle")]


def test_an_idle_job_stays_while_nobody_waits():
    cluster = Bench(1, {"idler": 8})
    cluster.change(cluster.place("idler", 8, 0), idle=True)
    cluster.wait(2)
    assert cluster.notices() == []
