import pytest

from tests.scheduling.engine.bench import HOUR, NOTICE_S, START, Bench, window


def with_window(kind, **terms):
    return Bench(2, {"owner": 1, "other": 15}, windows=[window(kind, 2, 6, **terms)])


@pytest.mark.parametrize(
    ("kind", "terms"),
    [("shared", {"gpus": 16, "owner": "owner"}), ("exclusive", {"gpus": 16, "owner": "owner"}), ("maintenance", {})],
)
def test_no_protection_is_granted_across_a_windows_start(kind, terms):
    cluster = with_window(kind, **terms)
    long, short = cluster.submit("other", hours=2), cluster.submit("other", hours=1.5)
    assert cluster.starts() == [short]
    standing = cluster.standing(long)
    assert "Office hours" in standing.blocker.text
    assert cluster.engine.backlogs(cluster.now, [long])[long].not_before == START + 6 * HOUR
    cluster.wait(7)
    assert cluster.started_after_s(long) == 6 * HOUR


def test_a_gang_that_a_window_holds_up_is_told_so():
    cluster = with_window("exclusive", gpus=8, owner="owner")
    gang = cluster.submit("other", 16, hours=4)
    cluster.decide()
    standing = cluster.standing(gang)
    assert ("Office hours" in standing.blocker.text, standing.starts_at) == (True, START + 6 * HOUR)


def test_an_exclusive_window_is_empty_as_it_opens_and_stays_so_for_its_owner():
    cluster = with_window("exclusive", gpus=8, owner="owner")
    for kind in ("batch", "batch", "free"):
        cluster.submit("other", 8, kind=kind)
    cluster.wait(2)
    assert cluster.holds("other") == 8
    cluster.wait(1)
    job = cluster.submit("owner", 8)
    assert cluster.starts() == [job]


def test_others_stay_in_a_shared_window_until_its_owner_wants_the_gpus_whatever_its_score():
    cluster = with_window("shared", gpus=8, owner="owner")
    cluster.has_used("owner", 16)
    cluster.submit("other", 8), cluster.submit("other", 8)
    cluster.wait(3)
    assert cluster.holds("other") == 16
    first, second = cluster.submit("owner", 8), cluster.submit("owner", 8)
    cluster.wait(1)
    assert [cluster.started_after_s(job) for job in (first, second)] == [3 * HOUR + NOTICE_S, None]
    assert [notice.reason.code for notice in cluster.notices()] == ["window"]


def test_a_window_for_debugging_keeps_its_gpus_from_protected_work():
    cluster = with_window("shared", gpus=8)
    cluster.submit("other", 8, hours=8), cluster.submit("other", 8, hours=8)
    cluster.wait(3)
    debug = cluster.submit("owner", 8, kind="debug", hours=0.25)
    assert cluster.starts() == [debug]


def test_maintenance_empties_its_nodes_on_time_and_no_others():
    cluster = with_window("maintenance", nodes=("n1",))
    _, on_it = cluster.place("other", 8, 0), cluster.place("other", 8, 1)
    cluster.wait(7)
    assert [(at - START, each.job) for at, each in cluster.log] == [(2 * HOUR - NOTICE_S, on_it), (6 * HOUR, on_it)]


def test_a_victim_that_a_debug_job_may_take_both_for_its_window_and_for_its_class_counts_once():
    cluster = Bench(1, {"a": 8}, windows=[window("shared", 0, 9, 8)])
    cluster.place("a", 4, 0), cluster.place("a", 4, 0, protected_h=2)
    cluster.submit("a", 8, kind="debug", hours=0.25)
    assert cluster.decide() == []


def test_a_job_that_would_run_into_maintenance_does_not_keep_a_shorter_one_from_preempting():
    cluster = Bench(1, {"a": 8}, windows=[window("maintenance", 4, 6)])
    cluster.place("a", 8, 0, kind="free")
    cluster.submit("a", 8, hours=8)
    short = cluster.submit("a", 8, hours=1)
    cluster.wait(1)
    assert cluster.started_after_s(short) == 30
