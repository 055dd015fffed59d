"""Two attempts of a job never run at once, and a launcher's end stops no job."""

import io
import json
import subprocess
import sys
import time

import psutil
import pytest

from launchers.local import host, keeper
from launchers.local.agent import GOODBYE, Agent
from tests.installation import eventually, is_alive

# The part that works is outside the job's process group, as torchrun's trainers are.
WORK = "setsid sh -c 'echo $$ > pid-$RANK; while echo >> steps-$RANK; do sleep 0.02; done' & wait"
LAUNCHER = """
import sys, time
from launchers.local.host import HostConnection
connection = HostConnection("a", f"{sys.argv[1]}/a", 2, [f"{sys.argv[1]}/remote"], lost_after_s=4)
connection.wish({"1-0": {}})
while not connection.has_lease:
    time.sleep(0.05)
print(flush=True)
time.sleep(600)
"""


class Replica:
    def __init__(self, site, rank=0):
        pid, self.file = site.folder / f"jobs/c/job-1/pid-{rank}", site.folder / f"jobs/c/job-1/steps-{rank}"
        eventually(lambda: site.driver.look() or self.file.exists())
        self.process = psutil.Process(int(pid.read_text()))

    def steps(self):
        return self.file.stat().st_size

    def is_paused(self):
        return self.process.status() == psutil.STATUS_STOPPED

    def goes_on(self):
        steps = self.steps()
        return eventually(lambda: self.steps() > steps + 2)


@pytest.fixture
def short_leases(monkeypatch):
    """Of the 3 s after which these tests' hosts are lost, most is left for a slow machine to pause its jobs."""
    monkeypatch.setattr(host, "LEASE_SHARE", 0.25)


def test_a_host_that_is_cut_off_has_paused_its_job_before_that_is_lost_and_never_wakes_it(site, short_leases):
    driver = site.open("a", "b", lost_after_s=3)
    gang = site.start("sh", "-c", WORK, nodes=["a", "b"])
    on_a, on_b = Replica(site, 0), Replica(site, 1)
    site.cut_off("b")
    assert (site.end(gang).kind, is_alive(on_a.process), on_b.is_paused()) == ("lost", False, True)
    assert [node.health for node in driver.inventory()] == ["healthy", "down"]
    steps = on_b.steps()
    site.reconnect("b")
    eventually(lambda: driver.look() or not is_alive(on_b.process))
    assert on_b.steps() == steps


def test_a_paused_job_goes_on_if_its_host_is_back_before_it_is_lost(site, monkeypatch):
    monkeypatch.setattr(host, "LEASE_SHARE", 0.005)
    driver = site.open("a")
    job, replica = site.start("sh", "-c", WORK, nodes=["a"]), Replica(site)
    site.cut_off("a")
    eventually(lambda: replica.is_paused() and driver.hosts["a"].trouble)
    assert [node.health for node in driver.inventory()] == ["draining"]
    site.reconnect("a")
    assert replica.goes_on()
    assert "cut off from the launcher" in site.event(job, "logged").log


def test_a_host_that_answers_just_as_it_is_given_up_gets_no_lease_before_it_is_told_so(site, monkeypatch):
    monkeypatch.setattr(host, "LEASE_SHARE", 0.005)
    connection = site.open("a").hosts["a"]
    site.start("sh", "-c", WORK, nodes=["a"])
    replica = Replica(site)
    site.cut_off("a")
    eventually(lambda: replica.is_paused() and connection.trouble)
    lease = keeper.read(site.folder / "a/lease")
    connection.lost_after_s = 0.001
    assert connection.give_up_if_lost()
    site.reconnect("a")
    for _ in range(3):
        eventually(lambda last=connection.answer: connection.answer is not last)
    assert keeper.read(site.folder / "a/lease") == lease


def test_a_job_runs_past_its_lease_when_its_launcher_is_killed(site):
    site.open("a")
    site.start("sh", "-c", WORK, nodes=["a"])
    replica = Replica(site)
    site.driver.close()
    with subprocess.Popen([sys.executable, "-c", LAUNCHER, site.folder], stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        lease_until_s = keeper.read(site.folder / "a/lease")
        # As a service manager does. The agent is spared, since it would be on another machine.
        for child in psutil.Process(launcher.pid).children():
            if str(site.folder / "a/agent.py") not in child.cmdline():
                child.terminate()
        launcher.kill()
    time.sleep(max(0, lease_until_s + 0.5 - keeper.uptime_s()))
    assert replica.goes_on()
    site.open("a")


@pytest.mark.parametrize("hosts", [("a", "b"), ("a",)], ids=["silent", "left out"])
def test_a_new_launcher_gives_up_a_host_that_it_has_never_heard_only_on_an_operators_word(site, hosts, caplog):
    site.open("a", "b")
    job, replica = site.start("sh", "-c", WORK, nodes=["b"]), Replica(site)
    site.driver.close()
    site.cut_off("b")
    driver = site.open(*hosts, lost_after_s=0.001)
    driver.look()
    assert (len(driver.journal.live()), replica.goes_on()) == (1, True)
    assert "--dead b" in caplog.text + driver.inventory()[-1].health_reason
    driver.close()
    replica.process.kill()
    site.open(*hosts, dead=["b"])
    assert site.end(job).kind == "lost"


def test_a_job_whose_keeper_is_killed_is_lost_only_once_nothing_is_left_of_it(site):
    site.open()
    job, replica = site.start("sh", "-c", WORK), Replica(site)
    replica.process.parent().parent().kill()
    assert (site.end(job).kind, is_alive(replica.process)) == ("lost", False)


@pytest.mark.parametrize(
    ("lease_s", "is_newest", "is_lifted"), [(600, True, True), (0, True, False), (600, False, False)]
)
def test_a_goodbye_lifts_no_lease_that_has_run_out_or_is_a_newer_launchers(
    tmp_path, monkeypatch, lease_s, is_newest, is_lifted
):
    agent = Agent(tmp_path, reads_gpus=False)
    agent.sync({"replicas": {}, "logs": False, "lease_until_s": keeper.uptime_s() + lease_s})
    if not is_newest:
        keeper.write(agent.newest, 1)
    half_a_line = json.dumps({"replicas": {}})[:5]
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{half_a_line}{GOODBYE}\n"))
    agent.serve()
    assert agent.lease.exists() != is_lifted
