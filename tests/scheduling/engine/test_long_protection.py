"""Jobs that run to their own time limit, and what a cluster says of a waiting job."""

from dataclasses import replace

import pytest

from scheduling.engine import LongBounds, Node, SpentPolicy
from tests.scheduling.engine.bench import Bench

LONG = {"hours": 48, "runs_to_limit": True, "long": LongBounds(of_entitlement=2, of_cluster=0.75)}


def test_beyond_its_projects_bound_a_long_job_waits_while_one_that_can_resume_starts():
    cluster = Bench(4, {"a": 4, "b": 28})
    first, second, third = (cluster.submit("a", 4, **LONG) for _ in range(3))
    resumable = cluster.submit("a", 4)
    assert cluster.starts() == [resumable, first, second]
    blocker = cluster.standing(third).blocker
    assert (blocker.code, blocker.numbers) == ("long-protection", {"held_gpus": 8, "bound_gpus": 8, "account": "a"})
    assert "--requeue" in blocker.text
    cluster.end(first)
    assert cluster.starts() == [third]


def test_long_jobs_leave_a_part_of_the_cluster_to_work_that_can_be_moved():
    cluster = Bench(4, {"a": 16, "b": 16})
    jobs = [cluster.submit(project, 8, **LONG) for project in "abab"]
    assert cluster.starts() == jobs[:3]
    assert cluster.standing(jobs[3]).blocker.numbers["account"] == "the cluster"


def test_a_long_job_that_is_larger_than_the_bound_starts_once_its_project_has_no_other():
    cluster = Bench(4, {"a": 2, "b": 30})
    job = cluster.submit("a", 16, **LONG)
    assert cluster.starts() == [job]


def test_in_a_lab_without_any_budget_only_the_clusters_bound_holds():
    cluster = Bench(4, {"a": 0})
    jobs = [cluster.submit("a", 8, **LONG) for _ in range(4)]
    assert cluster.starts() == jobs[:3]


def test_a_project_that_must_yield_its_gpus_gets_no_long_protection():
    cluster = Bench(1, {"a": 8}, terms={"a": {"remaining_gpu_seconds": 0, "policy": SpentPolicy.YIELD}})
    long, short = cluster.submit("a", 1, **LONG), cluster.submit("a", 1)
    assert cluster.starts() == [short]
    assert "no hours for that" in cluster.standing(long).blocker.text


def test_a_gang_is_promised_the_nodes_of_jobs_that_run_to_their_limit_whoever_owns_them():
    cluster = Bench(2, {"a": 8, "b": 8})
    cluster.has_used("b", 16)
    cluster.place("a", 1, 0, protected_h=30, **LONG)
    gang = cluster.submit("b", 16)
    cluster.decide()
    assert cluster.standing(gang).promised


def test_in_its_project_a_long_job_has_no_head_start_over_one_that_can_resume():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 8, 0, protected_h=8)
    long, resumable = cluster.submit("a", 1, **LONG), cluster.submit("a", 1)
    assert list(cluster.engine.explain(cluster.now)) == [resumable, long]


def test_long_protection_raises_a_score_far_less_within_than_beyond_the_entitlement():
    cluster = Bench(4, {"a": 8, "b": 8})
    cluster.submit("a", 8, **LONG), cluster.submit("b", 16, **LONG)
    cluster.decide()
    scores = cluster.engine.scores(cluster.now)
    assert 0 < scores[cluster.ids["a"]] < 0.2 < 1 < scores[cluster.ids["b"]]


def test_a_job_that_its_cluster_holds_back_preempts_nobody():
    cluster = Bench(1, {"a": 8})
    cluster.place("a", 8, 0, kind="free")
    job = cluster.submit("a", 8, waits_for="Its reservation has not begun.")
    assert cluster.decide() == []
    assert cluster.standing(job).blocker.text == "Its reservation has not begun."


@pytest.mark.parametrize(("avoided", "node"), [((), "n0"), (("n0",), "n1"), (("n0", "n1"), "n0")])
def test_a_job_keeps_off_the_nodes_that_refused_it_unless_there_are_no_others(avoided, node):
    cluster = Bench(2, {"a": 16})
    job = cluster.submit("a", 1, avoided_nodes=frozenset(avoided))
    cluster.decide()
    assert cluster.nodes_of(job) == (node,)


def test_a_job_waits_for_cpus_that_other_work_has_taken():
    node = Node("n0", 8, cpu_millis=16_000)
    cluster = Bench([replace(node, foreign_cpu_millis=14_000)], {"a": 8})
    job = cluster.submit("a", 1, cpu_millis=4000)
    assert (cluster.starts(), cluster.engine.set_aside()) == ([], {})
    cluster.set_node(node)
    assert cluster.starts() == [job]
