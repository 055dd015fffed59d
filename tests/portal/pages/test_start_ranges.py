import pytest

from budgets import clock
from budgets.periods import current_period
from portal import retention
from scheduling import tasks
from scheduling.analytics import start_history, start_ranges
from scheduling.analytics.start_history import RangeAccuracy
from scheduling.cycle import queue_status
from scheduling.jobs import actions
from scheduling.models import EngineState, ObservedWait, StartCalibration
from tests.lab import HOUR


class Queue:
    """One job holds the whole cluster, protected for an hour, and the next waits for it."""

    def __init__(self, lab):
        self.lab, self.running = lab, lab.run(gpus=8, replicas=2, min_runtime_s=HOUR)

    def join(self):
        job = self.lab.submit(gpus=8, replicas=2, min_runtime_s=HOUR)
        self.observe()
        return job

    def start(self, job, after_min):
        self.lab.wait(minutes=after_min)
        self.lab.report(self.running, "ended")
        self.lab.cycle()
        self.lab.report(job, "started")
        self.running = job

    def observe(self):
        self.lab.cycle()
        StartCalibration.objects.update(observe_after_s=0, fit_after_s=0)
        tasks.observe_waits()


@pytest.fixture
def queue(lab, monkeypatch):
    """Its history has waits of 10, 20 and 30 minutes."""
    monkeypatch.setattr(start_ranges, "LEAST_WAITS", 3)
    monkeypatch.setattr(start_ranges, "LEAST_HOURS", 1)
    queue = Queue(lab)
    for minutes in (10, 30, 20):
        queue.start(queue.join(), minutes)
    queue.observe()
    return queue


def test_a_cluster_without_history_gives_a_guess_and_says_so(lab, visitor):
    job = Queue(lab).join()
    [standing] = queue_status.standings_of(job)
    assert (standing.earliest_at, standing.latest_at) == (None, None)
    assert "a guess, for lack of history" in visitor("researcher").read(f"/jobs/{job.pk}/")


@pytest.mark.parametrize("large", [400, 0])
def test_pages_api_and_preview_give_the_range_of_the_clusters_own_waits(lab, queue, large, visitor, monkeypatch):
    monkeypatch.setattr(queue_status, "LARGE", large)
    lab.cycle()
    queue_status.refresh_due()
    asked = {"project": "language/pretraining", "clusters": ["h100"], "gpus_per_replica": 8, "replicas": 2}
    client = visitor("researcher").client
    [start] = client.post("/api/v1/jobs/preview", asked, content_type="application/json").json()["starts"]
    assert (start["shortest_wait_s"], start["wait_s"], start["longest_wait_s"]) == (600, 1200, 1800)
    assert (start["when"], start["why"][:27]) == ("in about 20 min", "Likely in 10 min to 30 min.")
    job = queue.join()
    EngineState.objects.update(explain_after=None)
    queue_status.refresh_due()
    [standing] = client.get(f"/api/v1/jobs/{job.pk}").json()["standings"]
    assert [standing[each][11:16] for each in ("earliest_at", "starts_at", "latest_at")] == ["01:10", "01:20", "01:30"]
    for path in (f"/jobs/{job.pk}/", "/clusters/h100/queue/"):
        assert "likely in 10 min to 30 min" in visitor("researcher").read(path)


def test_the_scorecard_compares_each_waits_first_range_with_its_start(lab, queue, visitor):
    within = queue.join()
    lab.wait(minutes=16)
    queue.observe()
    assert ObservedWait.objects.filter(job=within).count() == 2
    queue.start(within, 2)
    queue.start(queue.join(), 1)
    for minutes in (5, 45):
        cancelled = queue.join()
        lab.wait(minutes=minutes)
        actions.cancel(actor=lab.leader, job=cancelled)
        lab.wait(minutes=1)
    for _ in range(2):
        queue.observe()
    assert start_history.accuracy(current_period()) == RangeAccuracy(early=1, within=1, late=1, withdrawn=1, close=1)
    researcher = visitor("researcher")
    assert researcher.client.get("/api/v1/scorecard").json()["start_ranges"]["within_share"] == pytest.approx(1 / 3)
    assert "of 3 waits ended within their range" in researcher.read("/scorecard/")
    lab.wait(days=29)
    retention.prune()
    assert (ObservedWait.objects.count(), start_history.accuracy(current_period()).judged) == (0, 3)


def test_two_workers_at_once_record_a_wait_once(lab, monkeypatch):
    Queue(lab)
    lab.submit()
    new_rows = start_history._new_rows

    def overtaken(*read):
        monkeypatch.setattr(start_history, "_new_rows", new_rows)
        start_history.observe(lab.cluster)
        return new_rows(*read)

    monkeypatch.setattr(start_history, "_new_rows", overtaken)
    start_history.observe(lab.cluster)
    assert ObservedWait.objects.count() == 1


def test_a_free_start_counts_once_towards_its_projects_pace(lab):
    lab.run(gpus=4, min_runtime_s=0)
    began_s = clock.epoch_s(clock.now())
    for _ in range(2):
        start_history.observe(lab.cluster)
        lab.wait(minutes=1)
    expected = start_ranges.Calibration()
    expected.note_free_start(lab.pretraining.pk, 4, began_s)
    assert start_history.calibration_of(lab.cluster).free_starts == expected.free_starts
