import pytest

from launchers.emulated.cluster import EmulatedCluster
from launchers.emulated.record import EmulatorRecord
from launchers.inventory import Health, NodeReport
from launchers.protocol import Decision, Work


class Bench:
    def __init__(self, path):
        self.path, self.now_s, self.nodes = path, 1000, [NodeReport("a", 8)]
        self.restart()

    def restart(self):
        self.cluster = EmulatedCluster(
            lambda: self.nodes, EmulatorRecord(self.path), clock=lambda: self.now_s, vacate_s=5
        )

    def told(self, kind, attempt, command="sleep 100", job=1, gpus=8):
        decision = Decision(0, kind, attempt, Work(job, 1, gpus, 60, True, command.split()), ["a"], 30)
        (self.cluster.start if kind == "start" else self.cluster.give_notice)(decision)

    def events_at(self, now_s):
        self.now_s = now_s
        events = self.cluster.events()
        self.cluster.acknowledge(events)
        return [(event.attempt, event.kind, int(event.at.timestamp())) for event in events]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "record.sqlite3")


def test_a_job_takes_as_long_as_its_sleep_however_late_anyone_looks(bench):
    bench.told("start", 1)
    assert bench.events_at(5000) == [(1, "started", 1000), (1, "ended", 1100)]
    assert bench.cluster.running() == []


def test_a_start_that_is_told_twice_runs_once(bench):
    bench.told("start", 1)
    bench.events_at(2000)
    bench.told("start", 1)
    assert bench.events_at(3000) == []


def test_a_preempted_job_resumes_from_its_checkpoint_even_after_the_launcher_restarts(bench):
    bench.told("start", 1)
    bench.events_at(1040)
    bench.told("notice", 1)
    bench.restart()
    assert bench.events_at(1050) == [(1, "checkpointed", 1040), (1, "ended", 1045)]
    bench.told("start", 2)
    assert bench.events_at(2000)[-1] == (2, "ended", 1110)


def test_a_start_on_a_full_node_is_refused(bench):
    bench.told("start", 1)
    bench.told("start", 2, job=2, gpus=1)
    assert bench.events_at(1000) == [(1, "started", 1000), (2, "refused", 1000)]


def test_a_job_fails_with_its_exit_code_or_is_lost_with_its_node(bench):
    bench.told("start", 1, "sleep 1m; exit 3", gpus=1)
    bench.told("start", 2, job=2, gpus=1)
    bench.now_s, bench.nodes = 1070, [NodeReport("a", 8, health=Health.DOWN)]
    bench.cluster.inventory()
    assert bench.events_at(1070)[1::2] == [(1, "failed", 1060), (2, "lost", 1070)]
