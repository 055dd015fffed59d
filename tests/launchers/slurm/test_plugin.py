"""deploy/slurm/job_submit.lua, as an unprivileged user meets it, with no launcher running."""

import pytest

from launchers.slurm import doctor, stated_limits
from tests.launchers.slurm.site import USER


def test_every_way_to_ask_for_gpus_is_held(slurm):
    ways = [
        ["--gres=gpu"],
        ["--gres=gpu:a100:2"],
        ["--gpus=1"],
        ["--gpus-per-node=h100:1"],
        ["-n1", "--gpus-per-task=1"],
        ["--sockets-per-node=1", "--gpus-per-socket=1"],
        ["-n2", "--ntasks-per-gpu=2"],
    ]
    assert [slurm.show(slurm.sbatch(*way), "PriorityLong") for way in ways] == ["0"] * len(ways)
    assert slurm.show(slurm.sbatch(), "PriorityLong") != "0"


@pytest.mark.parametrize("options", [[], ["--hold"], ["--array=1-3"]], ids=["plain", "held", "array"])
def test_its_owner_cannot_lift_the_hold(slurm, options):
    job = slurm.sbatch("--gres=gpu:1", *options)
    stamp = slurm.show(job, "admin_comment")
    changes = ["Priority=100", "Nice=5", "AdminComment=x", "StartTime=now", "Gres=gpu:0", "Comment=x", "NumNodes=1"]
    tries = [[verb, job] for verb in ("release", "uhold", "release", "hold", "release", "top", "requeue")]
    for words in [*tries, *(["update", f"JobId={job}", change] for change in changes), ["release", job]]:
        slurm.run("scontrol", *words, user=USER, check=False)
        assert set(slurm.show(job, "PriorityLong").split()) == {"0"}, words
    assert set(slurm.show(job, "admin_comment").split()) == {stamp}
    slurm.run("scontrol", "release", job)
    assert "0" not in slurm.show(job, "PriorityLong").split()


def test_a_job_cannot_come_by_gpus_without_asking_at_submission(slurm):
    job = slurm.sbatch("--hold")
    for change in ("Gres=gpu:1", "TresPerJob=gres:gpu:1", "OverSubscribe=NO"):
        done = slurm.run("scontrol", "update", f"JobId={job}", change, user=USER, check=False)
        assert done.returncode, change
    done = slurm.run("sbatch", "--exclusive", "--wrap=true", user=USER, check=False)
    assert done.returncode
    assert "takes a node's GPUs too" in done.stderr
    slurm.run("scontrol", "release", job, user=USER)
    slurm.until(job, "RUNNING")


def test_a_job_without_a_time_limit_is_told_at_submission_what_it_gets(slurm, hand):
    def told(*options):
        return slurm.run("sbatch", "--gres=gpu:1", *options, "--wrap=true", user=USER).stderr

    def finding():
        return next(each for each in doctor.examine().findings if each.subject == "stated limit")

    stated_limits.file_beside(slurm.wake_file).unlink(missing_ok=True)
    assert ("gets the cluster's default" in told(), finding().verdict) == (True, "advice")
    hand.restart(wake_file=slurm.wake_file)
    for usual in ("7 d", "1 d 12 h"):
        hand.driver.announce_limits({"*": usual, "evals": "2 h"})
        assert f"it gets {usual}, and" in told()
    assert ("it gets 2 h, and" in told("-AEvals"), finding().verdict) == (True, "ok")
    assert told("-t40-0") == told("--comment=tranche:priority=1") == told("--no-requeue", "--signal=USR1") == told()
    assert told("-t48:00:00") == told("--requeue") == told("--comment=a tranche:priority=1,free") == ""


def test_what_its_owner_holds_or_changes_arrives_anew(slurm, hand):
    array = slurm.sbatch("--gres=gpu:1", "--array=1-3", "--comment=tranche:free")
    first = hand.arrival(task := f"{array}_2")
    slurm.run("scontrol", "hold", array, user=USER)
    slurm.run("scontrol", "update", f"JobId={array}", "Gres=gpu:2", user=USER)
    hand.until(lambda: not hand.offered())
    slurm.run("scontrol", "release", array, user=USER)
    again = hand.arrival(task)
    assert (again.key != first.key, again.gpus_per_replica, again.job_class) == (True, 2, "free")
    assert len(hand.offered()) == 3
