"""The engine does what the worked examples in docs/reference/policy.md say. Their figures are read from the page."""

import re
from pathlib import Path

import pytest

from scheduling.engine import Node
from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench

PAGE = " ".join((Path(__file__).parents[2] / "docs/reference/policy.md").read_text().replace("\n>", "").split())
ACCOUNTS = {
    path: tuple(map(int, figures))
    for path, *figures in re.findall(r"\| `([a-z/]+)` \| (\d+) \| (\d+) \| (\d+) % \|", PAGE)
}
PROJECTS = {path: figures for path, figures in ACCOUNTS.items() if "/" in path}


@pytest.fixture
def cluster():
    """The lab of the page, on one node. Each project holds its GPUs in jobs of two."""
    node = Node("n0", sum(held for _, held, _ in PROJECTS.values()))
    cluster = Bench([node], {path: entitled for path, (entitled, _, _) in PROJECTS.items()})
    for path, (_, held, _) in PROJECTS.items():
        for _ in range(held // 2):
            cluster.place(path, 2, 0, ran_h=7 * 24)
    return cluster


def test_the_scores_are_those_of_the_table(cluster):
    scores = cluster.engine.scores(cluster.now)
    assert len(ACCOUNTS) == 6
    assert {path: round(100 * scores[cluster.ids[path]]) for path in ACCOUNTS} == {
        path: score for path, (_, _, score) in ACCOUNTS.items()
    }


def test_the_projects_go_in_the_order_that_is_given(cluster):
    for path in PROJECTS:
        cluster.submit(path)
    given = re.search(r"the order is (.*?)\.", PAGE)[1]
    assert ", ".join(f"`{path.partition('/')[2]}`" for path in cluster.order()) == given


def test_the_victims_are_those_of_the_project_that_is_named(cluster):
    project, gpus, victim = re.search(r"`(\w+)` submits a job of (\d+) GPUs.*?`(\w+)` is higher", PAGE).groups()
    cluster.submit(f"language/{project}", int(gpus))
    assert {cluster.jobs[job].project for job in cluster.victims()} == {cluster.ids[f"vision/{victim}"]}


def test_a_job_waits_as_long_as_the_table_says():
    rows = re.findall(r"\| ([^|]*) \| [\d.]+ \| (\d+) (min|h) \|", PAGE)
    assert len(rows) == 4
    for job, wait, unit in rows:
        cluster = Bench(1, {"a": 8, "b": 1})
        cluster.has_used("a", 12), cluster.has_used("b", 30)
        cluster.place("a" if "equal" in job else "b", 8, 0, ran_h=50)
        waiting = cluster.submit("a", 8, preemptions=int(job.startswith("has been")))
        cluster.has_used("a", 20, hours=10)
        cluster.wait(30)
        waited_s = cluster.started_after_s(waiting) - NOTICE_S
        assert round(waited_s / {"min": 60, "h": HOUR}[unit]) == int(wait), job


def test_a_large_job_needs_the_score_that_the_table_says():
    rows = re.findall(r"\| (\d+) times \| (\d+) % \|", PAGE)
    assert len(rows) == 4
    for times, score in rows:
        cluster = Bench(int(times), {"a": 8, "b": 8 * int(times) - 8})
        cluster.has_used("a", 9)
        cluster.place("b", 8 * int(times), *range(int(times)))
        needed = cluster.standing(cluster.submit("a", 8 * int(times), hours=4)).blocker.numbers["score_needed"]
        assert round(100 * needed) == int(score)


def test_the_gang_is_promised_the_start_that_is_given_and_only_the_shorter_job_backfills():
    example = r"At (\d+):00 a gang.*?until (\d+):00.*?promised (\d+):(\d+).*?for (\d+) h.*?for (\d+) h"
    now_h, until_h, start_h, start_min, short_h, long_h = map(int, re.search(example, PAGE).groups())
    cluster = Bench(2, {"a": 12, "b": 4})
    cluster.place("b", 8, 0, protected_h=until_h - now_h)
    gang = cluster.submit("a", 16)
    cluster.decide()
    assert cluster.standing(gang).starts_at - START == (start_h - now_h) * HOUR + start_min * 60
    cluster.submit("b", 2, hours=long_h)
    short = cluster.submit("b", 2, hours=short_h)
    assert cluster.starts() == [short]
