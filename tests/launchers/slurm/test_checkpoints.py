"""Reporting a checkpoint from inside a job, on a real Slurm."""

from dataclasses import replace

from tests.installation import eventually
from tests.launchers.slurm.site import USER

REPORT = "/usr/bin/python3 -B -c 'import tranche; print(tranche.report_checkpoint())'"


def checkpoints(hand, decision):
    return [event for event in hand.events(decision) if event.kind == "checkpointed"]


def test_an_sbatch_job_reports_for_its_own_attempt_alone_and_keeps_its_terms(slurm, hand):
    slurm.with_client()
    script = f"[ -e told ] || {{ sleep 1; SQUEUE_STATES=PD {REPORT} > told; }}; sleep 600"
    array = slurm.sbatch("--gres=gpu:1", "--array=0-1", "--comment=tranche:free", script=script)
    # Slurm gives the array's own id to its last task.
    last, other = f"{array}_1", f"{array}_0"
    key = hand.arrival(last).key
    first = hand.run(last, "n1")
    hand.until(lambda: checkpoints(hand, first))
    assert eventually((slurm.work / "told").read_text) == "True\n"
    assert slurm.show(other, "Comment") == "tranche:free"

    hand.driver.kill(first.attempt)
    hand.until(lambda: hand.driver.journal.stays[first.attempt].ended_s)
    assert (hand.arrival(last).key, hand.arrival(last).job_class) == (key, "free")
    assert checkpoints(hand, hand.run(last, "n1")) == []


def test_a_submitted_job_finds_its_token_in_its_environment_and_on_no_command_line(slurm, hand):
    hand.restart(submit_as_owners=True)
    seen, token = slurm.work / "seen", "tranche_attempt.1.signature"
    command = ["sh", "-c", f"(echo $TRANCHE_ATTEMPT_TOKEN; cat /proc/*/cmdline; scontrol show job) > {seen}; true"]
    decision = replace(hand.decision(None, ["n1"], owner=USER, project="p", command=command), attempt_token=token)
    hand.driver.start(decision)
    hand.end(decision)
    assert seen.read_bytes().count(token.encode()) == 1
