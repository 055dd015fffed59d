"""Situations in which other schedulers have gone wrong."""

from dataclasses import replace
from itertools import permutations

import pytest

from scheduling.engine import Node, Start
from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench


def test_deciding_again_with_nothing_changed_does_nothing():
    cluster = Bench(4, {"a": 16, "b": 16})
    for node in range(3):
        cluster.place("a", 8, node, protected_h=node)
    for gpus in (32, 8, 4, 8, 1):
        cluster.submit("b", gpus)
    assert cluster.decide()
    assert cluster.decide() == []
    cluster.rebuild()
    assert cluster.decide() == []


@pytest.mark.parametrize("kind", ["batch", "free", "session", "debug"])
def test_gpus_that_are_freed_for_a_gang_stay_held_for_it(kind):
    cluster = Bench(2, {"a": 1, "b": 14, "c": 1})
    first, second = (cluster.place("c", 8, node, kind="free") for node in range(2))
    gang = cluster.submit("b", 16)
    assert cluster.victims() == {first, second}
    cluster.end(first)
    for _ in range(8):
        cluster.submit("a", 1, kind=kind)
    assert cluster.decide() == []
    cluster.end(second)
    assert cluster.starts() == [gang]


def test_the_victims_that_are_left_after_trimming_are_still_fair():
    cluster = Bench(4, {"claimant": 16, "slightly-over": 12, "far-over": 4})
    cluster.has_used("slightly-over", 16), cluster.has_used("far-over", 16)
    slightly = {cluster.place("slightly-over", 8, node) for node in (0, 1)}
    far = {cluster.place("far-over", 8, node) for node in (2, 3)}
    cluster.submit("claimant", 16)
    assert cluster.victims() == far
    cluster.submit("claimant", 16)
    assert cluster.victims() & slightly == set()


@pytest.mark.parametrize(("nodes", "hours"), [(4, 2), (6, 2), (4, 0.5), (16, 8)])
def test_a_top_ranked_gang_starts_by_its_promise_against_an_endless_stream(nodes, hours):
    cluster = Bench(nodes, {"gang": nodes * 4, "stream": nodes * 4})
    cluster.has_used("stream", nodes * 8)
    for _ in range(nodes * 8):
        cluster.submit("stream", hours=hours, work_h=hours * 1.5)
        cluster.wait(hours / nodes / 16)
    gang, submitted = cluster.submit("gang", 32), cluster.now
    cluster.decide()
    promise = cluster.standing(gang)
    assert promise.promised
    assert promise.starts_at <= submitted + hours * HOUR + NOTICE_S
    for _ in range(50):
        cluster.submit("stream", hours=hours, work_h=hours * 1.5, priority=9)
        cluster.wait(hours / 40)
    assert START + cluster.started_after_s(gang) <= promise.starts_at


def test_nobody_is_evicted_for_a_job_that_still_would_not_fit():
    cluster = Bench(1, {"vision": 4, "language": 4})
    cluster.place("vision", 6, 0, protected_h=4), cluster.place("vision", 2, 0, kind="free")
    cluster.submit("language", 4)
    assert cluster.decide() == []


@pytest.mark.parametrize("kind", ["free", "batch"])
def test_no_second_gang_is_evicted_when_one_frees_enough(kind):
    cluster = Bench(4, {"a": 31, "b": 1})
    cluster.place("b", 16, 0, 2, kind=kind), cluster.place("b", 16, 1, 3, kind=kind)
    cluster.submit("a", 16)
    assert len(cluster.victims()) == 1


def test_the_search_goes_on_past_a_protected_victim():
    cluster = Bench(2, {"a": 12, "b": 4})
    cluster.place("b", 8, 0, protected_h=1, checkpointed_h_ago=0)
    dearer = cluster.place("b", 8, 1, ran_h=20)
    cluster.submit("a", 8)
    assert cluster.victims() == {dearer}


def test_scattered_gpus_are_called_fragmentation_and_only_unprotected_work_moves():
    cluster = Bench(4, {"a": 16, "b": 16})
    runs = [cluster.place("b", 6, node, protected_h=1 + node) for node in range(4)]
    job = cluster.submit("a", 8)
    assert cluster.decide() == []
    blocker = cluster.standing(job).blocker
    assert (blocker.code, blocker.numbers["idle_gpus"], blocker.numbers["nodes"]) == ("fragmentation", 8, 4)
    cluster.wait(1.5)
    assert [(at - START, each.job) for at, each in cluster.log[:2]] == [(HOUR, runs[0]), (HOUR + NOTICE_S, job)]


def test_projects_without_a_budget_never_evict_each_other():
    cluster = Bench(1, {"a": 0, "b": 0})
    cluster.submit("a", 8), cluster.decide()
    waiting = cluster.submit("b", 8, priority=100)
    cluster.wait(72)
    assert cluster.notices() == []
    assert "no budget" in cluster.standing(waiting).blocker.text


def test_scores_do_not_depend_on_how_often_the_engine_looks():
    scores = []
    for step_s in (1, 600):
        cluster = Bench(1, {"a": 4, "b": 4})
        job = cluster.submit("a", 8)
        cluster.submit("b", 2, kind="free")
        for cluster.now in range(START, START + 2 * HOUR + 1, step_s):
            if cluster.now == START + HOUR:
                cluster.end(job)
            cluster.decide()
        scores.append(cluster.engine.scores(cluster.now))
    assert scores[0] == scores[1]
    assert scores[0][cluster.ids["a"]] > 0


@pytest.mark.parametrize(("nodes", "projects"), [(1, "ab"), (1, "abcd"), (3, "abc")])
def test_equal_projects_share_an_empty_cluster_equally(nodes, projects):
    cluster = Bench(nodes, dict.fromkeys(projects, 8 * nodes / len(projects)))
    for project in projects:
        for _ in range(8 * nodes):
            cluster.submit(project)
    cluster.decide()
    assert {cluster.holds(project) for project in projects} == {8 * nodes // len(projects)}


def test_a_job_is_protected_afresh_on_each_attempt():
    cluster = Bench(1, {"a": 1, "b": 7})
    job = cluster.submit("a", 8)
    cluster.decide(), cluster.submit("b", 8, work_h=1), cluster.wait(3)
    starts = [(at, each) for at, each in cluster.log if each.job == job and isinstance(each, Start)]
    assert [each.protected_until - at for at, each in starts] == [HOUR, HOUR]


def test_an_unused_share_ranks_inside_its_programme_and_can_be_reclaimed_there():
    cluster = Bench(2, {"X/a": 4, "X/b": 4, "Y/c": 8})
    cluster.has_used("X/b", 9), cluster.has_used("Y/c", 1)
    borrowed = cluster.place("X/b", 8, 0)
    cluster.place("Y/c", 8, 1, protected_h=2)
    jobs = {project: cluster.submit(project, 4) for project in ("X/b", "X/a", "Y/c")}
    assert cluster.order() == ["Y/c", "X/a", "X/b"]
    cluster.engine.withdraw(jobs["Y/c"])
    assert [(each.job, each.for_job) for each in cluster.decide()] == [(borrowed, jobs["X/a"])]


def test_a_job_that_no_longer_fits_is_set_aside_and_blocks_nobody():
    cluster = Bench(2, {"a": 16})
    too_large, small = cluster.submit("a", 16, priority=9), cluster.submit("a", 8)
    cluster.engine.set_node(Node("n1", 0, draining=True), cluster.now)
    assert cluster.starts() == [small]
    assert cluster.standing(too_large).blocker.code == "too-large"
    cluster.end(small)
    cluster.engine.set_node(Node("n1", 8), cluster.now)
    assert cluster.starts() == [too_large]


@pytest.mark.parametrize(
    "fault",
    [{"project": 99}, {"replicas": 0}, {"min_runtime_s": -1}, {"cpu_millis": 2**60}, {"labels": 3}, {"priority": None}],
)
def test_a_job_that_the_engine_cannot_handle_is_set_aside_with_a_reason(fault):
    cluster = Bench(1, {"a": 8})
    broken = replace(cluster.job("a"), **fault)
    cluster.engine.submit(broken, cluster.now)
    sound = cluster.submit("a")
    assert cluster.starts() == [sound]
    assert cluster.engine.explain(cluster.now)[broken.id].blocker.text


def fair_tree_order(accounts):
    """Each leaf's entitlement follows from the shares of the accounts above it, among their siblings."""

    def leaves(level, above, gpus):
        total = sum(share for share, _ in level.values())
        for name, (share, below) in level.items():
            if isinstance(below, dict):
                yield from leaves(below, f"{above}{name}/", gpus * share / total)
            else:
                yield f"{above}{name}", gpus * share / total, below

    found = list(leaves(accounts, "", 8000))
    cluster = Bench([Node("n0", 8)], {path: gpus for path, gpus, _ in found})
    for path, _, use in found:
        cluster.has_used(path, use)
        cluster.submit(path, hours=1 / HOUR)
    return [path.rpartition("/")[2] for path in cluster.order()]


def test_the_order_agrees_with_the_example_in_slurms_fair_tree_documentation():
    a = {"B": (30, {"u1": (1, 20)}), "C": (10, {"u2": (1, 25), "u3": (1, 0)})}
    d = {"E": (25, {"u4": (1, 25)}), "F": (35, {"u5": (1, 0)})}
    assert fair_tree_order({"A": (40, a), "D": (60, d)}) == ["u5", "u4", "u1", "u3", "u2"]


def test_the_order_agrees_with_slurms_own_test_of_fair_tree():
    order = fair_tree_order(
        {
            "u1": (10, 0),
            "u2": (10, 10),
            "A": (40, {"AA": (30, {"aa1": (1, 20)}), "AB": (10, {"ab1": (1, 25), "ab2": (1, 0)})}),
            "B": (60, {"BA": (25, {"ba1": (1, 25)}), "BB": (35, {"bb1": (1, 0)})}),
            "C": (0, {"c1": (1, 30)}),
            "F": (20, {"f1": (10, 0), "f2": (20, 0)}),
        }
    )
    assert tuple(order[:3]) in permutations(["u1", "f1", "f2"])
    assert order[3:] == ["bb1", "ba1", "u2", "aa1", "ab2", "ab1", "c1"]
