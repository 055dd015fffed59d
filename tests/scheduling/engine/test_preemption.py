"""Who gives way to whom, and what they are told."""

import pytest

from scheduling.engine import Node, Phase, SpentPolicy
from tests.scheduling.engine.bench import DAY, HOUR, MINUTE, NOTICE_S, START, Bench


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


def test_a_project_that_is_behind_its_pace_and_within_its_entitlement_is_left_alone():
    cluster = Bench(2, {"a": 8, "b": 8})
    cluster.has_used("b", 7)
    cluster.place("b", 8, 0, ran_h=0), cluster.place("a", 8, 1, protected_h=40, ran_h=0)
    cluster.submit("a", 4)
    cluster.wait(3)
    assert cluster.notices() == []


def test_a_project_that_is_ahead_of_its_pace_takes_only_another_ones_surplus():
    cluster = Bench(3, {"a": 8, "b": 16})
    cluster.has_used("a", 9), cluster.has_used("b", 32)
    for node in range(3):
        cluster.place("b", 8, node)
    cluster.submit("a", 8), cluster.submit("a", 8)
    cluster.wait(1)
    assert [notice.reason.code for notice in cluster.notices()] == ["fair-share"]


def test_a_programme_that_is_behind_its_pace_keeps_the_hours_that_one_project_leaves_to_another():
    cluster = Bench(2, {"X/idle": 4, "X/busy": 4, "Y/owed": 4, "Y/greedy": 4})
    cluster.has_used("X/busy", 7), cluster.has_used("Y/greedy", 6)
    cluster.place("X/busy", 8, 0)
    sibling = cluster.place("Y/greedy", 8, 1)
    cluster.submit("Y/owed", 4)
    assert cluster.victims() == {sibling}


def ahead_of_its_pace(**fields):
    """A job that outranks the only running one, although its project is owed nothing."""
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.has_used("a", 5), cluster.has_used("b", 12)
    victim = cluster.place("b", 8, 0, ran_h=30, **fields.pop("victim", {}))
    return cluster, cluster.submit("a", 8, **fields), victim


@pytest.mark.parametrize(
    ("fields", "waits_min"),
    [({}, 25), ({"preemptions": 1}, 420), ({"victim": {"preemptions": 5}}, 45), ({"victim": {"resumable": False}}, 25)],
)
def test_a_job_waits_in_proportion_to_what_its_victim_would_lose_and_is_told_so(fields, waits_min):
    cluster, job, _ = ahead_of_its_pace(**fields)
    cluster.decide()
    blocker = cluster.standing(job).blocker
    assert (blocker.code, blocker.numbers["preempts_at"]) == ("patient", START + waits_min * MINUTE)
    cluster.wait(8)
    assert cluster.started_after_s(job) == waits_min * MINUTE + NOTICE_S


def test_nobody_is_preempted_if_the_gpus_come_free_while_a_job_waits():
    cluster, job, victim = ahead_of_its_pace()
    cluster.wait(0.25), cluster.end(victim)
    assert (cluster.starts(), cluster.notices()) == ([job], [])


def test_a_job_that_was_preempted_before_is_spared_for_one_that_was_not():
    cluster = Bench(2, {"a": 12, "b": 4})
    cluster.place("b", 8, 0, preemptions=3)
    other = cluster.place("b", 8, 1)
    cluster.submit("a", 8)
    assert cluster.victims() == {other}


def test_a_free_job_that_has_only_just_started_is_spared_for_one_that_has_had_a_stay():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 4, 0, kind="free", ran_h=0.02)
    older = cluster.place("a", 4, 0, kind="free")
    cluster.submit("a", 4)
    assert cluster.victims() == {older}


def test_rising_priorities_do_not_let_a_project_keep_gpus_that_another_is_owed():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.has_used("a", 8)
    cluster.place("a", 8, 0, protected_h=1)
    for priority in range(1, 6):
        cluster.submit("a", 8, priority=priority)
    owed = cluster.submit("b", 1)
    cluster.wait(2)
    assert cluster.started_after_s(owed) == HOUR + NOTICE_S


def test_fair_share_works_below_a_cap_as_it_does_without_one():
    cluster = Bench(4, {"X/first": 8, "X/owed": 8}, terms={"X": {"cap_gpus": 8}})
    cluster.has_used("X/first", 8)
    runs = {cluster.place("X/first", 4, 0), cluster.place("X/first", 4, 0)}
    job = cluster.submit("X/owed", 4)
    cluster.wait(0.5)
    assert cluster.started_after_s(job) == NOTICE_S
    assert len({notice.job for notice in cluster.notices()} & runs) == 1


def test_a_project_that_has_used_nothing_does_not_wait_out_its_siblings_protection():
    cluster = Bench(2, {"X/quiet": 4, "X/greedy": 4, "Y/steady": 8})
    cluster.has_used("X/greedy", 12), cluster.has_used("Y/steady", 9)
    cluster.place("X/greedy", 8, 0, protected_h=8), cluster.place("Y/steady", 7, 1), cluster.place("Y/steady", 1, 1)
    job = cluster.submit("X/quiet")
    cluster.wait(1)
    assert cluster.started_after_s(job) == NOTICE_S


def test_within_a_project_a_new_job_passes_a_preempted_one_but_not_for_ever():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 8, 0, protected_h=30)
    preempted = cluster.submit("a", preemptions=1)
    cluster.wait(1)
    new = cluster.submit("a")
    cluster.wait(12)
    late = cluster.submit("a")
    assert list(cluster.engine.explain(cluster.now)) == [new, preempted, late]


def test_a_job_is_not_starved_by_its_own_projects_stream_of_smaller_ones():
    cluster = Bench(1, {"a": 8})
    cluster.has_used("a", 9)
    large = None
    for number in range(24):
        cluster.submit("a", hours=2, work_h=2)
        large = cluster.submit("a", 4, hours=2, work_h=2) if number == 6 else large
        cluster.wait(1 / 3)
    assert cluster.started_after_s(large) < 6 * HOUR


def test_two_new_projects_on_one_node_take_turns_that_are_worth_their_cost():
    cluster = Bench(1, {"a": 4, "b": 4}, since_s=0)
    cluster.submit("a", 8, hours=0.1), cluster.submit("b", 8, hours=0.1)
    cluster.wait(5 * 24)
    assert 5 <= len(cluster.notices()) <= 20
    assert cluster.gpu_hours("a") == pytest.approx(cluster.gpu_hours("b"), rel=0.15)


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


def test_priority_preempts_only_within_its_project():
    cluster = Bench(2, {"a": 8, "b": 8})
    own = cluster.place("a", 8, 0, priority=1)
    cluster.place("b", 8, 1, priority=-5)
    cluster.submit("a", 8, priority=2)
    assert cluster.victims() == {own}


@pytest.mark.parametrize(("others_wait", "waits_min"), [(False, 0), (True, 25)])
def test_priority_in_a_project_that_is_ahead_of_its_pace_is_patient_only_while_others_wait(others_wait, waits_min):
    cluster = Bench(1, {"a": 8, "b": 0})
    cluster.has_used("a", 12), cluster.place("a", 8, 0)
    if others_wait:
        cluster.submit("b")
    urgent = cluster.submit("a", 8, priority=1)
    cluster.wait(1)
    assert cluster.started_after_s(urgent) == waits_min * MINUTE + NOTICE_S


def test_equal_priorities_take_turns_among_people():
    cluster = Bench(1, {"a": 8})
    sweep = [cluster.submit("a", 2, owner=1) for _ in range(10)]
    late = [cluster.submit("a", 2, owner=2) for _ in range(2)]
    assert set(cluster.starts()) == {*sweep[:2], *late}


def test_a_job_that_has_waited_long_takes_its_turn_from_an_equal_of_its_project():
    cluster = Bench(1, {"a": 8})
    first, second = cluster.submit("a", 8), cluster.submit("a", 8)
    cluster.wait(12)
    assert cluster.started_after_s(second) == 85 * MINUTE + NOTICE_S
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
    cluster.wait(6)
    assert cluster.notices()[-1].for_job == waiting
    charged = cluster.submit("b", 8)
    cluster.wait(0.1)
    assert cluster.started_after_s(charged) == 6 * HOUR + 30
    assert [each for _, each in cluster.log if each.job == waiting] == []
