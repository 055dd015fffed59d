from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench
from tests.scheduling.engine.world import live_through


def backlogs(cluster):
    return cluster.engine.backlogs(cluster.now, cluster.jobs.keys())


def full_cluster():
    cluster = Bench(1, {"a": 4, "b": 4})
    cluster.place("a", 8, 0, protected_h=2)
    return cluster


def test_only_its_own_projects_jobs_that_are_no_larger_are_ahead_of_a_job():
    cluster = full_cluster()
    first = cluster.submit("a", 2, hours=3)
    cluster.submit("a", 8, hours=8)
    cluster.submit("b", 1, hours=8)
    last = cluster.submit("a", 2)
    found = backlogs(cluster)
    assert (found[first].queued_s, found[last].queued_s) == (0, 2 * 3 * HOUR // (8 + 2))
    assert (found[last].not_before, found[last].protected_s) == (START, 2 * HOUR + NOTICE_S)


def test_another_persons_job_is_not_behind_a_whole_sweep():
    cluster = full_cluster()
    sweep = [cluster.submit("a", 1, kind="free", owner=7) for _ in range(20)]
    other = cluster.submit("a", 1, kind="free", owner=8)
    found = backlogs(cluster)
    assert (found[sweep[-1]].free_gpus_ahead, found[other].free_gpus_ahead) == (20, 1)


def test_a_project_without_hours_is_behind_all_other_charged_work():
    cluster = Bench(1, {"a": 8, "none": 0})
    cluster.place("a", 8, 0, protected_h=2)
    last, first = cluster.submit("none", 1), cluster.submit("a", 4, hours=6)
    found = backlogs(cluster)
    assert [(found[job].ranks_last, found[job].queued_s) for job in (first, last)] == [(False, 0), (True, 3 * HOUR)]


def test_asking_changes_nothing_and_a_backlog_is_the_same_whoever_else_is_asked_about():
    asked = 0
    for seed in range(4):
        cluster = live_through(seed)
        before, together = (cluster.engine.memory(), cluster.engine.explain(cluster.now)), backlogs(cluster)
        for job, backlog in together.items():
            assert cluster.engine.backlogs(cluster.now, [job]) == {job: backlog}
            assert before[1][job].starts_at is None
        assert (cluster.engine.memory(), cluster.engine.explain(cluster.now)) == before
        asked += len(together)
    assert asked > 10
