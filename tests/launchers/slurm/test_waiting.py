"""Slurm's own reasons to keep a job waiting, and handing jobs back to it, on a real Slurm."""

import pwd

import pytest

from launchers.findings import Severity
from launchers.slurm import commands, doctor
from tests.installation import eventually
from tests.launchers.slurm.site import USER

GPU = "--gres=gpu:1"
OWN = {"owner": USER, "project": "a/b", "command": ["sleep", "600"]}


def nodes_for(hand, job):
    labels = hand.arrival(job).labels.items()
    return [node.name for node in hand.driver.inventory() if labels <= node.labels.items()]


def test_the_cpus_and_memory_of_a_job_without_gpus_are_taken(slurm, hand):
    slurm.until(slurm.sbatch("-wn1", "-c16", "--mem=3000"), "RUNNING")
    hand.run(slurm.sbatch(GPU, "-c2"), "n2")
    taken = [(node.foreign_gpus, node.foreign_cpu_millis, node.foreign_memory_mib) for node in hand.driver.inventory()]
    assert taken == [(0, 16_000, 3000), (0, 0, 0)]


@pytest.fixture
def reserve(slurm):
    def reserve(nodes, start="now+1day"):
        terms = f"Nodes={nodes}", f"StartTime={start}", "Duration=60", f"Users={pwd.getpwnam(USER).pw_uid}"
        slurm.run("scontrol", "create", "reservation", "ReservationName=works", *terms)

    yield reserve
    slurm.clear()
    slurm.run("scontrol", "delete", "ReservationName=works")


def test_a_job_keeps_off_a_reservation_that_its_limit_would_run_into_and_keeps_its_place(slurm, hand, reserve):
    short, long, gang = slurm.sbatch(GPU, "-t60"), slurm.sbatch(GPU, "-t2-0"), slurm.sbatch(GPU, "-N2", "-t2-0")
    key = hand.arrival(gang).key
    reserve("n1")
    inside = slurm.sbatch(GPU, "--reservation=works", "-t30")
    hand.until(lambda: "reservation works" in hand.offered()[gang].waits_for)
    assert (nodes_for(hand, short), nodes_for(hand, long), nodes_for(hand, inside)) == (["n1", "n2"], ["n2"], ["n1"])
    assert (hand.arrival(gang).key, hand.arrival(long).waits_for) == (key, "")
    assert "has not begun" in hand.arrival(inside).waits_for
    hand.until(lambda: "Waiting: Within its time limit" in slurm.show(gang, "admin_comment"))


@pytest.mark.parametrize(("start", "kind"), [("now+1day", "started"), ("now+15minutes", "deferred")])
def test_a_job_submitted_to_tranche_runs_up_to_a_reservation_or_is_put_off(slurm, hand, reserve, start, kind):
    reserve("n1", start)
    hand.restart(submit_as_owners=True)
    decision = hand.start(None, "n1", **OWN)
    assert hand.until(lambda: hand.events(decision))[0].kind == kind


def test_a_job_submitted_to_tranche_has_notice_before_slurms_limit_and_counts_as_interrupted(slurm, hand):
    hand.restart(submit_as_owners=True)
    decision = hand.run(None, "n1", **OWN)
    slurm.run("scontrol", "update", f"JobId={hand.events(decision)[0].native_id}", "TimeLimit=1")
    slurm.run("scontrol", "update", f"JobId={hand.events(decision)[0].native_id}", "EndTime=now+21")
    assert hand.end(decision).interrupted


def test_a_job_waits_for_a_licence(slurm, hand):
    first, second = slurm.sbatch(GPU, "-Lsolver"), slurm.sbatch(GPU, "-Lsolver")
    decision = hand.run(first, "n1")
    hand.until(lambda: "licences of solver" in hand.offered()[second].waits_for)
    assert not hand.offered()[first].waits_for
    slurm.run("scancel", first)
    hand.end(decision)
    hand.until(lambda: not hand.offered()[second].waits_for)


@pytest.fixture
def gpu_partitions(slurm):
    """The default partition has only n1. Of those with n2, `gpu` gives the longest time to those who may use it."""
    partitions = {
        "short": ["MaxTime=30"],
        "gpu": ["DefaultTime=5", "MaxTime=2-0"],
        "staff": ["AllowGroups=root"],
        "others": ["AllowAccounts=others"],
        "closed": ["State=DOWN"],
    }
    slurm.run("scontrol", "update", "PartitionName=main", "Nodes=n1")
    for name, settings in partitions.items():
        slurm.run("scontrol", "create", f"PartitionName={name}", "Nodes=n2", *settings)
    yield
    slurm.clear()
    for name in partitions:
        slurm.run("scontrol", "delete", f"PartitionName={name}")
    slurm.run("scontrol", "update", "PartitionName=main", "Nodes=n1,n2")


@pytest.mark.usefixtures("gpu_partitions")
def test_a_job_submitted_to_tranche_gets_a_partition_of_its_nodes_and_the_longest_time_there(slurm, hand):
    hand.restart(submit_as_owners=True)
    job = hand.events(hand.run(None, "n2", **OWN))[0].native_id
    assert (slurm.show(job, "Partition"), slurm.show(job, "TimeLimit")) == ("gpu", "2-00:00:00")
    assert "No partition" in hand.end(hand.start(None, "n1", "n2", **OWN)).message


@pytest.mark.usefixtures("gpu_partitions")
def test_a_job_of_several_partitions_starts_in_that_of_its_node_and_gets_them_all_back(slurm, hand):
    job, down = slurm.sbatch(GPU, "-pmain,gpu", "-t10", "--requeue"), slurm.sbatch(GPU, "-pclosed")
    shut = slurm.sbatch(GPU, "-pgpu")
    decision = hand.run(job, "n2")
    assert slurm.show(job, "Partition") == "gpu"
    hand.driver.kill(decision.attempt)
    hand.end(decision)
    assert nodes_for(hand, job) == ["n1", "n2"]
    hand.run(job, "n1")
    assert "is down" in hand.arrival(down).waits_for
    slurm.run("scontrol", "update", "PartitionName=gpu", "AllowGroups=root")
    slurm.run("scontrol", "update", "PartitionName=closed", "State=UP")
    hand.until(lambda: not hand.offered()[down].waits_for)
    assert "closed to the job's owner" in hand.arrival(shut).waits_for


@pytest.mark.usefixtures("gpu_partitions")
def test_a_lab_begins_with_one_partition_and_leaves_the_rest_to_slurm(slurm, hand):
    before = slurm.sbatch(GPU)
    hand.restart(partitions=["gpu"])
    slurm.install_plugin("gpu = true")
    try:
        ours, theirs = slurm.sbatch(GPU, "-pgpu"), slurm.sbatch(GPU)
        assert slurm.run("scontrol", "update", f"JobId={theirs}", "Partition=gpu", user=USER, check=False).returncode
    finally:
        slurm.install_plugin()
    slurm.until(theirs, "RUNNING")
    hand.until(lambda: slurm.show(before, "State") == "RUNNING")
    assert list(hand.offered()) == [ours]
    assert [bool(node.taints) for node in hand.driver.inventory()] == [True, False]


def test_handing_back_loses_no_waiting_job_and_follows_those_that_run(slurm, hand):
    running, preempted = hand.run(first := slurm.sbatch("--gres=gpu:4"), "n2"), slurm.sbatch(GPU, "--requeue")
    hand.driver.kill((decision := hand.run(preempted, "n1")).attempt)
    hand.end(decision)
    array, held = slurm.sbatch(GPU, "--array=1-2"), slurm.sbatch(GPU, "--hold", "--comment=mine")
    hand.restart(partitions=())
    hand.until(lambda: slurm.show(array, "State").split() == ["RUNNING"] * 2 and not slurm.show(held, "admin_comment"))
    assert list(hand.offered()) == [first]
    assert [slurm.show(preempted, field) for field in ("ReqNodes", "admin_comment")] in (["", ""], ["", "(null)"])
    assert slurm.show(preempted, "PriorityLong") != "0"
    assert (slurm.show(held, "Reason"), slurm.show(held, "Comment")) == ("JobHeldUser", "mine")
    slurm.run("scancel", first)
    assert hand.end(running).kind == "cancelled"


def test_the_queue_is_listed_only_for_a_sign_of_change(slurm, hand, monkeypatch):
    hand.restart(poll_s=1000, wake_file=slurm.wake_file)
    hand.driver.look()
    asked, run = [], commands.run
    monkeypatch.setattr(commands, "run", lambda *words, **options: asked.append(words[0]) or run(*words, **options))
    hand.look()
    hand.driver._pace._rested_at = 0
    hand.driver.look()
    asked.clear()
    for _ in range(20):
        hand.driver.look()
    assert asked == []
    job = slurm.sbatch(GPU)
    eventually(lambda: hand.driver.look() or job in hand.offered())


def test_the_doctor_names_what_to_change(slurm):
    def troubles():
        return {each.subject: each.text for each in doctor.examine().findings if each.verdict is Severity.PROBLEM}

    assert troubles() == {}
    job = slurm.sbatch(GPU, "-C[old|new]")
    assert f"{job} (Tranche takes a --constraint" in troubles()["waiting jobs"]
    assert "pretraining" in {payer.scope for payer in doctor.examine().payers}
