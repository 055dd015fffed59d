"""A user's own heterogeneous job, on a real Slurm."""

from launchers.protocol import Role
from tests.installation import eventually
from tests.launchers.slurm.site import USER
from tests.launchers.trainers import TRAINER


def nodes_of(slurm, job, field="NodeList"):
    rows = slurm.run("squeue", "-h", "--sort=i", f"--jobs={job}", f"--Format={field}:0").stdout
    return [row.strip() for row in rows.splitlines()]


def test_it_arrives_as_one_job_with_roles_leaves_as_one_and_runs_again_on_other_nodes(slurm, hand):
    components = "#SBATCH --gres=gpu:3 --mem=400\n#SBATCH hetjob\n#SBATCH --gres=gpu:1 --mem=100"
    script = f"{components}\nsrun {TRAINER} : {TRAINER}\necho next"
    job, output = (job := slurm.sbatch("--requeue", script=script)), slurm.work / f"slurm-{job}.out"
    turned_away = {
        "GPU type": slurm.sbatch("--gres=gpu:a100:1", ":", "--gres=gpu:h100:1"),
        "same --account and --time": slurm.sbatch("-t5", ":", "--gres=gpu:1", "-t9"),
        "--gpus-per-node": slurm.sbatch("--gpus=5", ":", "-c1"),
    }
    arrival = hand.arrival(job)
    assert arrival.roles == (Role("group0", 1, 3, 1000, 400), Role("group1", 1, 1, 1000, 100))
    assert (list(hand.offered()), arrival.one_per_node, arrival.resumable) == ([job], True, True)
    hand.until(lambda: all(why in slurm.show(each, "admin_comment") for why, each in turned_away.items()))

    decision = hand.run(job, "n2", "n1")
    assert nodes_of(slurm, job) == ["n2", "n1"]
    eventually(lambda: output.exists() and output.read_text().count("ready") == 2)
    hand.driver.give_notice(decision)
    assert (hand.end(decision).interrupted, output.read_text().count("saved")) == (True, 2)
    hand.restart()
    assert ("next" in output.read_text(), hand.arrival(job)) == (False, arrival)

    decision = hand.run(job, "n1", "n2")
    assert nodes_of(slurm, job) == ["n1", "n2"]
    assert [node.foreign_gpus for node in hand.driver.inventory()] == [0, 0]
    slurm.run("scancel", f"{job}+0", user=USER)
    assert (hand.end(decision).kind, slurm.is_idle()) == ("cancelled", True)


def test_slurm_places_a_component_without_gpus_off_the_chosen_nodes_and_gets_it_back_as_it_was(slurm, hand):
    job = slurm.sbatch("-c2", ":", "--gres=gpu:2")
    assert hand.arrival(job).roles == (Role("group1", 1, 2, 1000, 100),)
    decision = hand.run(job, "n1")
    assert nodes_of(slurm, job) == ["n2", "n1"]
    assert [node.foreign_cpu_millis for node in hand.driver.inventory()] == [0, 2000]
    hand.driver.kill(decision.attempt)
    hand.end(decision)
    assert "ExcNodeList=(null)" not in slurm.run("scontrol", "show", "job", job).stdout

    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now+1hour")
    hand.restart(partitions=[])
    hand.until(lambda: "0" not in nodes_of(slurm, job, "PriorityLong"))
    assert slurm.run("scontrol", "show", "job", job).stdout.count("ReqNodeList=(null) ExcNodeList=(null)") == 2
