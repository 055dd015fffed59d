"""`tranche launcher slurm` between a real server and a real Slurm."""

import pytest

from tests.installation import eventually
from tests.launchers.rig import Rig
from tests.launchers.slurm.site import USER, running_site, what_is_missing

pytestmark = pytest.mark.any_stack


@pytest.fixture
def slurm():
    """One of its own, since the jobs that other tests have run would be charged as outside use."""
    if missing := what_is_missing():
        pytest.skip(missing)
    with running_site() as site:
        yield site


def test_sbatch_jobs_are_charged_and_preempted_and_outlive_their_launcher_and_their_node(slurm, machine, pytestconfig):
    rig = Rig(machine, pytestconfig.rootpath, members=[USER])

    def launch():
        return rig.launch("slurm", "--poll-s=0.3", SLURM_CONF=slurm.environment["SLURM_CONF"])

    def in_tranche(name):
        return eventually(lambda: [job["id"] for job in rig.jobs() if job["name"] == name])[0]

    def outcomes(job):
        return [attempt["outcome"] for attempt in job["attempts"] if attempt["ended_at"]]

    launcher, runs, done = launch(), slurm.work / "runs", slurm.work / "done"
    stranger = slurm.sbatch("--gres=gpu:1", account="unheard-of")
    script = f"echo run >> {runs}; sleep 600"
    free = slurm.sbatch("-Jfree", "-N2", "--gres=gpu:4", "--comment=tranche:free", script=script)
    eventually(runs.exists)
    eventually(lambda: "is mapped to no project" in slurm.show(stranger, "admin_comment"))

    script = f"until [ -e {done} ]; do sleep 0.1; done"
    paid = slurm.sbatch("-Jpaid", "--gres=gpu:h100:2", "--time-min=10", script=script)
    slurm.until(paid, "RUNNING")
    assert (slurm.show(paid, "NodeList"), slurm.show(free, "State")) == ("n2", "PENDING")
    rig.until(in_tranche("paid"), lambda job: job["attempts"] and job["attempts"][0]["started_at"])

    launcher.kill()
    launcher.wait()
    done.touch()
    slurm.until(paid, "COMPLETED")
    launch()
    job = rig.until(in_tranche("paid"), lambda job: job["state"] == "completed")
    ran_s = int(slurm.show(paid, "EndTime")) - int(slurm.show(paid, "StartTime"))
    assert (job["min_runtime_s"], [each["charged_gpu_seconds"] for each in job["attempts"]]) == (600, [2 * ran_s])

    rig.until(in_tranche("free"), lambda job: len(job["attempts"]) == 2 and job["attempts"][1]["started_at"])
    eventually(lambda: runs.read_text() == "run\nrun\n")
    slurm.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=power")
    assert outcomes(rig.until(in_tranche("free"), lambda job: len(outcomes(job)) == 2)) == ["preempted", "lost"]

    slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=fan")
    health = {"n1": ("draining", "fan"), "n2": ("down", "power")}
    eventually(lambda: {name: (each["health"], each["health_reason"]) for name, each in rig.nodes().items()} == health)

    rig.api("POST", f"jobs/{in_tranche('free')}/cancel")
    slurm.until(free, "CANCELLED")
    assert ([job["name"] for job in rig.jobs()], runs.read_text()) == (["free", "paid"], "run\nrun\n")
    rig.check_ledger()
