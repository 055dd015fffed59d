"""Who gives way to whom, and what they are told."""

import pytest

from scheduling.engine import Node, Phase, SpentPolicy
from tests.scheduling.engine.bench import DAY, HOUR, NOTICE_S, START, Bench


def test_free_work_gives_way_before_charged_work():
    cluster = Bench(2, {"a": 12, "b": 4})
    cluster.place("b", 8, 0, checkpointed_h_ago=0)
    free = cluster.place("a", 8, 1, kind="free", ran_h=50)
    cluster.submit("a", 8)
    assert cluster.victims() == {free}


def test_a_notice_says_who_gained_and_why():
    cluster = Bench(1, {"a": 6, "b": 2})
    cluster.has_used("a", 3), cluster.has_used("b", 4)
    cluster.place("b", 8, 0, ran_h=0)
    claimant = cluster.submit("a", 4)
    [notice] = cluster.decide()
    assert (notice.for_job, notice.leave_by) == (claimant, START + NOTICE_S)
    assert notice.reason.numbers["for_score"] == pytest.approx(0.5, abs=0.02)
    assert notice.reason.numbers["score"] == pytest.approx(2, abs=0.1)
    assert f"job {claimant} of a (4 GPUs)" in notice.reason.text


def test_an_account_within_its_entitlement_is_left_alone():
    cluster = Bench(2, {"a": 8, "b": 8})
    cluster.has_used("b", 16)
    cluster.place("b", 8, 0), cluster.place("a", 8, 1, protected_h=4)
    cluster.submit("a", 4)
    assert cluster.victims() == set()


def test_an_entitlement_is_a_floor_whatever_the_project_has_used_before():
    cluster = Bench(2, {"a": 8, "b": 8})
    cluster.has_used("a", 12), cluster.has_used("b", 9)
    cluster.place("b", 8, 0), cluster.place("b", 8, 1)
    cluster.submit("a", 8), cluster.submit("a", 8)
    assert [notice.reason.code for notice in cluster.decide()] == ["entitlement"]


def test_a_project_that_has_used_nothing_does_not_wait_out_its_siblings_protection():
    cluster = Bench(2, {"X/quiet": 4, "X/greedy": 4, "Y/steady": 8})
    cluster.has_used("X/greedy", 12), cluster.has_used("Y/steady", 9)
    cluster.place("X/greedy", 8, 0, protected_h=8), cluster.place("Y/steady", 7, 1), cluster.place("Y/steady", 1, 1)
    job = cluster.submit("X/quiet")
    cluster.wait(1)
    assert cluster.started_after_s(job) == cluster.policy.first_turn_after_s + NOTICE_S


def test_within_a_project_a_short_job_passes_a_long_one_but_not_for_ever():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 8, 0, protected_h=30)
    long = cluster.submit("a", hours=8)
    cluster.wait(1)
    short = cluster.submit("a", hours=0.5)
    cluster.wait(12)
    late = cluster.submit("a", hours=0.5)
    assert list(cluster.engine.explain(cluster.now)) == [short, long, late]


def test_a_small_job_soon_gets_a_first_turn_from_a_larger_one_of_its_project():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 8, 0)
    small = cluster.submit("a", 2)
    cluster.wait(1)
    assert cluster.started_after_s(small) == cluster.policy.first_turn_after_s + NOTICE_S


def test_two_equal_accounts_do_not_take_turns_evicting_each_other_at_every_protection():
    cluster = Bench(1, {"a": 4, "b": 4})
    for project in "ab":
        cluster.has_used(project, 4)
        cluster.submit(project, 8, hours=0.1)
    cluster.wait(48)
    assert 2 <= len(cluster.notices()) <= 24
    assert cluster.gpu_hours("a") == pytest.approx(cluster.gpu_hours("b"), rel=0.15)


def test_the_victim_is_the_one_that_loses_least():
    cluster = Bench(3, {"a": 20, "b": 4})
    runs = [cluster.place("b", 8, node, ran_h=9, checkpointed_h_ago=ago) for node, ago in enumerate([3, 0.1, None])]
    cluster.submit("a", 8)
    assert cluster.victims() == {runs[1]}


def test_work_that_cannot_resume_is_the_last_to_go():
    cluster = Bench(2, {"a": 12, "b": 4})
    cluster.place("b", 8, 0, ran_h=6, resumable=False)
    resumable = cluster.place("b", 8, 1, ran_h=30)
    cluster.submit("a", 8)
    assert cluster.victims() == {resumable}


def test_reporting_checkpoints_never_makes_a_team_the_victim():
    cluster = Bench(2, {"a": 8, "diligent": 4, "silent": 4})
    cluster.has_used("diligent", 8), cluster.has_used("silent", 9)
    cluster.place("diligent", 8, 0, checkpointed_h_ago=0)
    silent = cluster.place("silent", 8, 1)
    cluster.submit("a", 8)
    assert cluster.victims() == {silent}


def test_priority_displaces_only_within_its_project():
    cluster = Bench(2, {"a": 8, "b": 8})
    own = cluster.place("a", 8, 0, priority=1)
    cluster.place("b", 8, 1, priority=-5)
    cluster.submit("a", 8, priority=2)
    assert cluster.victims() == {own}


def test_equal_priorities_take_turns_among_people():
    cluster = Bench(1, {"a": 8})
    sweep = [cluster.submit("a", 2, owner=1) for _ in range(10)]
    late = [cluster.submit("a", 2, owner=2) for _ in range(2)]
    assert set(cluster.starts()) == {*sweep[:2], *late}


def test_a_job_that_has_waited_long_takes_its_turn_from_an_equal_of_its_project():
    cluster = Bench(1, {"a": 8})
    first, second = cluster.submit("a", 8), cluster.submit("a", 8)
    cluster.wait(12)
    assert cluster.started_after_s(second) == cluster.policy.turn_after_s + NOTICE_S
    assert [notice.reason.code for notice in cluster.notices(first)] == ["turn"]


def test_a_draining_node_takes_no_start_and_its_jobs_get_notice_as_protection_ends():
    cluster = Bench(1, {"a": 8})
    job = cluster.place("a", 4, 0, protected_h=2)
    cluster.engine.set_node(Node("n0", 8, draining=True), cluster.now)
    waiting = cluster.submit("a")
    cluster.wait(5)
    assert [(at - START, each.job, each.reason.code) for at, each in cluster.log] == [(2 * HOUR, job, "drain")]
    assert cluster.standing(waiting).blocker.code == "capacity-lost"


@pytest.mark.parametrize(
    ("policy", "starts", "order"),
    [
        ("yield", ["batch", "free"], ["b", "a"]),
        ("continue", ["batch", "free"], ["a", "b"]),
        ("free-only", ["free"], ["b", "a"]),
        ("stop", [], ["b", "a"]),
    ],
)
def test_a_spent_budget_follows_its_policy(policy, starts, order):
    terms = {"a": {"remaining_gpu_seconds": 0, "policy": SpentPolicy(policy)}}
    alone, contested = (Bench(1, {"a": 4, "b": 4}, terms=terms) for _ in range(2))
    alone.submit("a"), alone.submit("a", kind="free")
    assert [alone.jobs[job].job_class for job in alone.starts()] == starts
    contested.has_used("b", 8), contested.submit("a"), contested.submit("b")
    assert contested.order() == order


def test_a_budget_that_runs_out_under_stop_still_honours_protection():
    cluster = Bench(1, {"a": 8}, terms={"a": {"remaining_gpu_seconds": 8 * HOUR, "policy": SpentPolicy.STOP}})
    cluster.submit("a", 8, hours=3)
    cluster.wait(10)
    assert [(at - START, each.reason.code) for at, each in cluster.log[1:]] == [(3 * HOUR, "budget-spent")]


def test_a_cap_on_a_programme_binds_its_projects_together_but_not_their_free_jobs():
    cluster = Bench(2, {"X/a": 4, "X/b": 4}, terms={"X": {"cap_gpus": 6}})
    jobs = [cluster.submit(project, 2) for project in ("X/a", "X/b") for _ in range(2)]
    free = cluster.submit("X/a", 8, kind="free")
    [waiting] = {*jobs, free} - set(cluster.starts())
    blocker = cluster.standing(waiting).blocker
    assert (blocker.code, blocker.numbers["account"], blocker.numbers["cap_gpus"]) == ("cap", "X", 6)


def test_a_phased_budget_wins_the_cluster_in_its_phase_and_not_before():
    phases = (Phase(START + DAY, START + 2 * DAY, 8),)
    cluster = Bench(1, {"phased": 0, "steady": 1}, terms={"phased": {"phases": phases}})
    cluster.submit("steady", 8), cluster.decide()
    job = cluster.submit("phased", 8)
    cluster.wait(30)
    assert cluster.started_after_s(job) == DAY + NOTICE_S


def test_a_free_job_whose_turn_has_come_does_not_start_on_gpus_that_charged_work_is_waiting_for():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.place("a", 8, 0, kind="free")
    waiting = cluster.submit("a", 8, kind="free")
    cluster.wait(12)
    assert cluster.notices()[-1].for_job == waiting
    charged = cluster.submit("b", 8)
    cluster.wait(0.1)
    assert cluster.started_after_s(charged) == 12 * HOUR + 30
    assert [each for _, each in cluster.log if each.job == waiting] == []
