"""What a notice does to a job's own program and to the jobs that depend on it, on a real Slurm."""

import re
import shlex
import time
from dataclasses import replace

import pytest

from launchers.slurm import notice_steps
from tests.installation import eventually
from tests.launchers.slurm.site import USER
from tests.launchers.trainers import TORCHRUN, TRAINER

GPU = "--gres=gpu:1"
UNTIL_TOLD = "echo ready; until [ -e go-$SLURM_JOB_ID ]; do sleep 0.1; done"


def output_of(slurm, job):
    path = slurm.work / f"slurm-{job}.out"
    return path.read_text() if path.exists() else ""


def run_until_ready(slurm, hand, job):
    before, decision = output_of(slurm, job).count("ready"), hand.run(job, "n1")
    eventually(lambda: output_of(slurm, job).count("ready") > before)
    return decision


def test_notice_reaches_a_trainer_through_its_wrappers_spares_its_workers_and_ends_its_script(slurm, hand):
    hand.restart(submit_as_owners=True)
    wrapped, own_output = shlex.quote(f"{TRAINER}; echo next"), slurm.work / "own.out"
    cases = [
        ([], f"trap 'echo tidied' EXIT; {TRAINER} | tee /dev/null", ["n1"], "ready saved tidied"),
        (["-N2"], f"srun --kill-on-bad-exit sh -c {wrapped}", ["n1", "n2"], "ready ready saved saved"),
        (["--signal=TERM@600"], f"srun {TORCHRUN} {TRAINER}", ["n1"], "ready saved"),
        (["--signal=USR1@600"], f"trap 'echo trapped; exit' TERM; sh -c {wrapped}", ["n2"], "ready saved trapped"),
        ([], f"trap 'kill $!' TERM; srun env -i {TRAINER} & wait; exit", ["n2"], "ready saved"),
    ]
    jobs = [slurm.sbatch(GPU, *options, script=f"{script}\necho next") for options, script, *_ in cases]
    decisions = [hand.start(job, *nodes) for job, (*_, nodes, _) in zip(jobs, cases, strict=True)]
    command = ["sh", "-c", f"{TORCHRUN} {TRAINER} >> {own_output}; echo next >> {own_output}"]
    decisions.append(hand.start(None, "n1", "n2", owner=USER, project="p", command=command))

    def said():
        texts = [*(output_of(slurm, job) for job in jobs), own_output.read_text() if own_output.exists() else ""]
        return [" ".join(re.findall(r"(?m)^(ready|saved|tidied|trapped|next|has lost)", text)) for text in texts]

    expected = [*(words for *_, words in cases), "ready ready saved saved"]
    hand.until(lambda: " ".join(said()).count("ready") == " ".join(expected).count("ready"))
    for decision in decisions:
        hand.driver.give_notice(decision)
    assert all(hand.end(decision).interrupted for decision in decisions)
    assert (said(), {slurm.show(job, "State") for job in jobs}) == (expected, {"PENDING"})


def test_on_a_node_without_python_slurm_sends_the_signal(slurm, hand, monkeypatch, caplog):
    monkeypatch.setattr(notice_steps, "_PYTHON", "/nowhere/python3")
    job = slurm.sbatch(GPU, script=f"trap 'echo saved; exit' TERM; {UNTIL_TOLD}")
    hand.driver.give_notice(decision := run_until_ready(slurm, hand, job))
    assert (hand.end(decision).interrupted, "saved" in output_of(slurm, job)) == (True, True)
    assert "python3" in caplog.text


@pytest.mark.parametrize(("option", "heard"), [("USR2@600", "task USR2"), ("B:USR1@600", "script USR1")])
def test_notice_is_the_jobs_own_signal_to_the_process_that_it_named(slurm, hand, option, heard):
    def traps(who):
        return "".join(f"trap 'echo {who} {name}' {name}; " for name in ("USR1", "USR2", "TERM"))

    task = shlex.quote(traps("task") + UNTIL_TOLD)
    job = slurm.sbatch(GPU, f"--signal={option}", script=f"{traps('script')}srun bash -c {task} & wait; wait")
    decision = run_until_ready(slurm, hand, job)
    hand.driver.give_notice(decision)
    hand.until(lambda: heard in output_of(slurm, job))
    (slurm.work / f"go-{job}").touch()
    assert hand.end(decision).interrupted
    assert [line for line in output_of(slurm, job).splitlines() if line.startswith(("task", "script"))] == [heard]


def test_a_job_works_on_until_its_own_lead_time(slurm, hand):
    script = f"#SBATCH --signal=B:USR1@2\ntrap 'echo saved; exit 1' USR1; {UNTIL_TOLD}"
    decision = run_until_ready(slurm, hand, job := slurm.sbatch(GPU, script=script))
    given_s = time.time()
    hand.driver.give_notice(replace(decision, notice_s=8))
    assert hand.end(decision).at.timestamp() > given_s + 2
    assert "saved" in output_of(slurm, job)


def test_a_job_that_finishes_before_its_own_signal_is_due_is_finished(slurm, hand):
    decision = run_until_ready(slurm, hand, job := slurm.sbatch(GPU, script=f"#SBATCH --signal=B:USR1@5\n{UNTIL_TOLD}"))
    hand.driver.give_notice(decision)
    hand.look()
    (slurm.work / f"go-{job}").touch()
    assert (hand.end(decision).interrupted, slurm.show(job, "State")) == (False, "COMPLETED")


def test_torchrun_is_told_to_wait_for_its_workers_unless_the_job_says_otherwise(slurm, hand):
    sbatch = "sbatch", "--parsable", GPU, "--wrap=echo $TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
    jobs = [
        slurm.run("env", *given, *sbatch, user=USER).stdout.strip()
        for given in ([], ["TORCH_ELASTIC_SHUTDOWN_TIMEOUT=7"])
    ]
    for decision in [hand.start(job, "n1") for job in jobs]:
        hand.end(decision)
    assert [output_of(slurm, job) for job in jobs] == ["3600\n", "7\n"]


@pytest.mark.parametrize("status", [0, 1])
def test_dependants_wait_through_a_preemption_for_the_real_end(slurm, hand, status):
    job = slurm.sbatch(GPU, "-Jchain", script=f"trap 'exit {status}' TERM; {UNTIL_TOLD}")
    options = [f"-dafterok:{job}"], [f"-dafterany:{job}", "--array=1-2"], ["-dsingleton", "-Jchain"]
    on_cpus = [slurm.sbatch(*each, script=f"test -e go-{job}") for each in options]
    on_cpus[1] += "_2"
    on_gpus, held = slurm.sbatch(GPU, f"-dafterok:{job}"), slurm.sbatch(f"-dafterok:{job}", "--hold")
    decision = run_until_ready(slurm, hand, job)
    hand.driver.give_notice(decision)
    hand.look()
    # The launcher is down while Slurm sees the job end, and schedules.
    slurm.until(job, "FAILED" if status else "COMPLETED")
    slurm.until(slurm.sbatch(script="true"), "COMPLETED")
    hand.restart()
    assert hand.end(decision).interrupted
    decision = run_until_ready(slurm, hand, job)
    assert {slurm.show(each, "State") for each in on_cpus} == {"PENDING"}
    assert on_gpus not in hand.offered()
    (slurm.work / f"go-{job}").touch()
    assert hand.end(decision).kind == "ended"
    hand.arrival(on_gpus)
    for each in on_cpus:
        slurm.until(each, "COMPLETED")
    assert slurm.show(held, "Reason") == "JobHeldUser"
    slurm.run("scontrol", "release", held, user=USER)
    slurm.until(held, "RUNNING")


@pytest.mark.parametrize(("last_status", "runs"), [(0, "afterok"), (1, "afternotok")])
def test_what_depends_on_a_whole_array_goes_by_the_real_ends_of_its_tasks(slurm, hand, last_status, runs):
    array = slurm.sbatch(GPU, "--array=1", script=f"trap 'exit 1' TERM; {UNTIL_TOLD}; exit {last_status}")
    after = {"afterok": slurm.sbatch(f"-dafterok:{array}", script="true")}
    hand.driver.give_notice(decision := run_until_ready(slurm, hand, f"{array}_1"))
    hand.end(decision)
    after["afternotok"] = slurm.sbatch(f"-dafternotok:{array}", script="true")
    decision = run_until_ready(slurm, hand, f"{array}_1")
    (slurm.work / f"go-{array}").touch()
    hand.end(decision)
    hand.until(lambda: slurm.show(after[runs], "State") == "COMPLETED")
    assert [slurm.show(job, "State") for kind, job in after.items() if kind != runs] == ["PENDING"]


def test_a_job_that_says_that_it_is_done_during_its_notice_is_not_run_again(slurm, hand):
    done = f"PYTHONPATH={slurm.with_client()} /usr/bin/python3 -B -c 'import tranche; tranche.report_done()'"
    program = shlex.quote(f"trap 'touch go-$SLURM_JOB_ID' TERM; {UNTIL_TOLD}; {done}")
    job = slurm.sbatch(GPU, "--requeue", script=f"sh -c {program}\necho next")
    after = slurm.sbatch(f"-dafterok:{job}", script="true")
    hand.driver.give_notice(decision := run_until_ready(slurm, hand, job))
    assert (hand.end(decision).kind, hand.end(decision).interrupted) == ("ended", False)
    hand.until(lambda: slurm.show(after, "State") == "COMPLETED")
    assert "next" in output_of(slurm, job)


def test_a_job_whose_time_limit_comes_before_the_end_of_its_notice_is_left_to_reach_it(slurm, hand):
    decision = run_until_ready(slurm, hand, job := slurm.sbatch(GPU, "-t5", script=f"trap 'exit 0' TERM; {UNTIL_TOLD}"))
    hand.driver.give_notice(decision)
    hand.look()
    (slurm.work / f"go-{job}").touch()
    assert (hand.end(decision).interrupted, slurm.show(job, "State")) == (False, "COMPLETED")
