"""Whatever a project tries, it gains no hours on another programme."""

import pytest

from benchmarks.tactics.lab import play
from benchmarks.tactics.moves import Tactic
from tests.scheduling.engine.bench import HOUR, Bench


def hours_of_the_other_programme(keep_busy, projects=("X/a",), days=6):
    """Two programmes that are entitled to half each both want everything, for some days."""
    cluster = Bench(5, dict.fromkeys(projects, 20 / len(projects)) | {"Y/b": 20})
    cluster.has_used("Y/b", 20)
    for project in projects:
        cluster.has_used(project, 20 // len(projects))
    for _ in range(days * 48):
        top_up(cluster, "Y/b", 4, hours=1, work_h=3)
        keep_busy(cluster)
        cluster.wait(0.5)
    return cluster.gpu_hours("Y") / (days * 24 * 20)


def top_up(cluster, project, gpus, waiting_gpus=40, **fields):
    queued = sum(job.gpus for job in cluster.engine.snapshot().queued if job.project == cluster.ids[project])
    for _ in range((waiting_gpus - queued) // gpus):
        cluster.submit(project, gpus, **fields)


def split_in_ten(cluster):
    for number in range(10):
        top_up(cluster, f"X/a{number}", 2, waiting_gpus=8, work_h=3)


def park_and_upgrade(cluster):
    top_up(cluster, "X/a", 4, kind="free", work_h=3)
    for attempt in cluster.engine.snapshot().attempts:
        job = attempt.job
        if job.job_class == "free" and not cluster.engine.consider_upgrade(job.id, 8 * HOUR, cluster.now):
            cluster.upgrade(job.id, hours=8)


TRICKS = {
    "plays fair": lambda cluster: top_up(cluster, "X/a", 4, work_h=3),
    "marks every job top priority": lambda cluster: top_up(cluster, "X/a", 4, work_h=3, priority=cluster.now),
    "asks for the longest protection": lambda cluster: top_up(cluster, "X/a", 4, hours=8, work_h=12),
    "splits its jobs": lambda cluster: top_up(cluster, "X/a", 1, work_h=3),
    "chains debug jobs": lambda cluster: top_up(cluster, "X/a", 8, 80, kind="debug", hours=0.25),
    "parks free jobs to upgrade them": park_and_upgrade,
    "crashes on purpose": lambda cluster: top_up(cluster, "X/a", 4, 80, hours=8, work_h=0.2),
}


@pytest.mark.parametrize("trick", TRICKS)
def test_the_other_programme_gets_its_hours_when_a_project(trick):
    assert hours_of_the_other_programme(TRICKS[trick]) > 0.95


def test_a_project_that_asks_for_the_whole_cluster_gets_its_own_hours_and_no_more():
    """Each of its runs is a day's share, so this takes longer to even out."""
    hours = hours_of_the_other_programme(lambda cluster: top_up(cluster, "X/a", 40, hours=8, work_h=8), days=14)
    assert 0.96 < hours < 1.02


def test_a_project_gains_nothing_by_splitting_itself_in_ten():
    assert hours_of_the_other_programme(split_in_ten, [f"X/a{number}" for number in range(10)]) > 0.95


def test_a_team_that_plays_many_tricks_at_once_gains_nothing():
    tricks = Tactic(
        protection="shortest",
        priority="newest first",
        retries="preempted jobs submitted as new",
        decoys="half the cluster",
        cancels="decoys at once",
    )
    honest, selfish = (play(tactic, seed=1, days=6) for tactic in (Tactic(), tricks))
    assert selfish.team < 1.02 * honest.team
    assert selfish.paid > honest.paid
