"""Debug jobs, sessions and the free class."""

import pytest

from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench


@pytest.mark.parametrize(("kind", "hours"), [("debug", 0.25), ("session", 4)])
def test_an_interactive_job_is_warned_and_ends_at_its_limit(kind, hours):
    cluster = Bench(1, {"a": 8})
    cluster.submit("a", kind=kind, hours=hours)
    cluster.wait(10)
    [_, (warned_at, notice)] = cluster.log
    assert (notice.final, notice.leave_by) == (True, START + hours * HOUR)
    assert START < warned_at < notice.leave_by


def test_a_debug_job_preempts_unprotected_work_of_a_better_ranked_project():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.has_used("a", 5)
    cluster.place("b", 4, 0), cluster.place("b", 4, 0, protected_h=1)
    debug = cluster.submit("a", 2, kind="debug", hours=0.25)
    cluster.wait(0.5)
    assert cluster.started_after_s(debug) == NOTICE_S


def test_free_jobs_leave_a_few_gpus_idle_so_that_the_next_charged_job_preempts_nobody():
    cluster = Bench(64, {"a": 256, "b": 256})
    free = [cluster.submit("b", kind="free") for _ in range(600)]
    cluster.decide()
    assert cluster.holds("b") == 504
    assert cluster.standing(free[504]).blocker.numbers["headroom_gpus"] == 8
    debug = cluster.submit("a", 2, kind="debug", hours=0.25)
    assert [each.job for each in cluster.decide()] == [debug]


def test_a_large_free_job_starts_on_as_few_idle_gpus_as_a_small_one():
    cluster = Bench(64, {"a": 256, "b": 256})
    for gpus in [8] * 62 + [7]:
        cluster.submit("b", gpus, hours=8)
    cluster.decide()
    large = cluster.submit("a", 8, kind="free")
    cluster.submit("b", kind="free")
    assert list(cluster.starts()) == [large]


def test_a_free_job_for_the_whole_cluster_is_not_kept_out_by_the_headroom():
    cluster = Bench(64, {"a": 512})
    assert cluster.submit("a", 512, kind="free") in cluster.starts()


def after_whole_node_debugging():
    cluster = Bench(24, {"a": 96, "b": 96})
    for _ in range(4):
        cluster.submit("a", 8, kind="debug", hours=0.25, work_h=0.1)
        cluster.wait(0.25)
    return cluster


def test_one_node_stays_free_of_protection_while_people_debug_on_whole_nodes():
    cluster = after_whole_node_debugging()
    for _ in range(48):
        cluster.submit("b", 4, hours=8)
        cluster.decide()
    first = min(cluster.engine.explain(cluster.now).values(), key=lambda standing: standing.place)
    assert first.blocker.code == "debug-buffer"
    assert cluster.submit("a", 8, kind="debug", hours=0.25) in cluster.starts()


def test_the_debug_node_stays_free_of_other_protection_while_a_debug_job_runs_there():
    cluster = after_whole_node_debugging()
    for _ in range(48):
        cluster.submit("b", 4, hours=8)
    cluster.decide()
    cluster.submit("a", kind="debug", hours=0.25)
    cluster.wait(0.5)
    assert cluster.submit("a", 8, kind="debug", hours=0.25) in cluster.starts()


def test_a_job_for_the_whole_cluster_is_not_kept_out_by_debugging():
    cluster = after_whole_node_debugging()
    for node in range(20):
        cluster.place("b", 8, node, protected_h=0.1)
    whole = cluster.submit("b", 192, replicas=24, hours=0.1, priority=1)
    cluster.wait(1)
    assert cluster.started_after_s(whole) < 2 * HOUR


def test_a_gang_that_needs_every_node_is_not_kept_out_by_debugging():
    cluster = after_whole_node_debugging()
    assert cluster.submit("b", 24, replicas=24, one_per_node=True) in cluster.starts()


def test_a_session_is_renewed_only_if_its_project_would_win_the_gpus_again():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.has_used("b", 2)
    session = cluster.place("a", 8, 0, kind="session", protected_h=1)
    rival = cluster.submit("b", 8)
    assert cluster.engine.consider_renewal(session, 2 * HOUR, cluster.now) is None
    cluster.has_used("a", 6)
    assert cluster.engine.consider_renewal(session, 2 * HOUR, cluster.now).numbers["behind_job"] == rival


def test_a_free_job_is_upgraded_in_place_only_if_it_would_win_those_gpus_as_a_new_job():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.has_used("a", 6)
    free = cluster.place("a", 8, 0, kind="free")
    assert cluster.engine.consider_upgrade(free, HOUR, cluster.now) is None
    cluster.submit("b", 8)
    assert cluster.engine.consider_upgrade(free, HOUR, cluster.now).code == "outranked"


def test_idle_gpus_are_shared_out_down_the_tree_and_cost_nothing():
    cluster = Bench(3, {"X/a": 3, "X/b": 3, "Y/c": 2})
    for project in ("X/a", "Y/c"):
        for _ in range(24):
            cluster.submit(project, kind="free")
    cluster.wait(5)
    assert (cluster.holds("X/a"), cluster.holds("Y/c")) == (18, 6)
    assert set(cluster.engine.scores(cluster.now).values()) == {0}


@pytest.mark.parametrize("resumable", [True, False])
def test_an_endless_free_job_does_not_keep_another_waiting_for_ever(resumable):
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.place("a", 8, 0, kind="free", resumable=resumable)
    waiting = cluster.submit("b", 8, kind="free")
    cluster.wait(7)
    assert cluster.started_after_s(waiting) == 6 * HOUR + 30


def test_a_free_job_takes_its_turn_from_another_and_not_from_the_headroom():
    cluster = Bench(16, {"a": 64, "b": 64})
    for _ in range(126):
        cluster.submit("a", kind="free")
    cluster.decide()
    cluster.submit("b", kind="free")
    cluster.wait(8)
    assert (cluster.holds("a"), cluster.holds("b")) == (125, 1)


def test_a_job_that_is_backing_off_starts_when_that_ends():
    cluster = Bench(1, {"a": 8})
    job = cluster.submit("a", queued_at=START + 80)
    assert cluster.standing(job).blocker.code == "backing-off"
    cluster.wait(1)
    assert cluster.started_after_s(job) == 80
