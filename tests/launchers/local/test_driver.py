"""Real processes, driven without a server."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import tranche
from launchers.driver import ClusterError
from launchers.gpu_watch import GpuWatch
from launchers.protocol import Role
from tests.installation import eventually
from tests.launchers.local.premises import ME
from tests.launchers.trainers import TORCHRUN, TRAINER

NVIDIA_SMI = '#!/bin/sh\ncase "$1" in --query-gpu=*) cat "$0.gpus";; *) cat "$0.apps";; esac\n'
GPUS = "0, GPU-aa, NVIDIA H100 80GB HBM3, 0, 0\n1, GPU-bb, NVIDIA H100 80GB HBM3, 97, [N/A]\n"


def test_replicas_get_their_own_gpus_and_torchruns_variables_and_no_secret(site, monkeypatch):
    monkeypatch.setenv("TRANCHE_TOKEN", "hunter2")
    site.open("a", "b", gpus=4)
    gang = site.start("env", nodes=["a", "a", "b"], gpus=2, environment={"CUDA_VISIBLE_DEVICES": "0,1,2,3", "X": "y"})
    lines = set(site.end(gang).log.splitlines())
    assert {"[0] CUDA_VISIBLE_DEVICES=0,1", "[1] CUDA_VISIBLE_DEVICES=2,3", "[2] CUDA_VISIBLE_DEVICES=0,1"} <= lines
    assert {
        "[2] PET_NODE_RANK=2",
        "[2] PET_NNODES=3",
        "[2] PET_NPROC_PER_NODE=2",
        "[2] MASTER_ADDR=a",
        "[1] X=y",
        "[1] TRANCHE_JOB_ID=1",
        "[1] TRANCHE_URL=https://tranche.test",
    } <= lines
    assert "hunter2" not in str(lines)


@pytest.mark.parametrize(("gpus", "local_ranks"), [(1, ["LOCAL_RANK=0"]), (2, [])])
def test_the_environment_lets_torchrun_wait_and_lightning_start_a_process_for_each_gpu(site, gpus, local_ranks):
    site.open()
    lines = site.end(site.start("env", gpus=gpus)).log.splitlines()
    assert [line for line in lines if line.startswith("LOCAL_RANK")] == local_ranks
    assert "TORCH_ELASTIC_SHUTDOWN_TIMEOUT=1" in lines


def test_notice_reaches_a_trainer_through_its_wrappers_and_spares_its_workers(site):
    scripts = ["%s; echo next", "%s | tee copy", "exec %s", "trap : TERM; %s", "setsid -w %s", f"{TORCHRUN} %s"]
    site.open(gpus=len(scripts))
    jobs = [site.start("bash", "-c", script % TRAINER) for script in scripts]
    for job in jobs:
        site.event(job, "logged")
        site.driver.give_notice(replace(job, notice_s=20))
    assert [site.end(job).log for job in jobs] == ["ready\nsaved\n"] * len(jobs)


def test_a_command_never_reaches_a_shell(site):
    site.open("a")
    typed = f"$(touch {site.folder}/hit); `id` 'x\"\n"
    assert site.end(site.start("echo", typed, nodes=["a"], name=typed)).log == f"{typed}\n"
    assert not (site.folder / "hit").exists()


def hear_hangups():
    """As under sshd, even if the tests run under nohup."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def test_a_job_without_a_command_outlasts_its_notice_and_gives_a_shell_that_ends_with_it(site):
    site.script("ssh", '#!/bin/sh\n[ "$1 $2" = "-t here" ] && exec sh -c "$3"\n')
    site.open()
    _, session = site.start(), site.start(job_class="session")
    connect = shlex.split(site.event(session, "started").connect)
    pipes, path = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE), f"{site.folder}:{os.environ['PATH']}"
    with subprocess.Popen(
        connect, env={"PATH": path, "HOME": site.folder}, text=True, bufsize=1, preexec_fn=hear_hangups, **pipes
    ) as shell:
        shell.stdin.write("echo $CUDA_VISIBLE_DEVICES $TRANCHE_JOB_ID $PWD\n")
        assert shell.stdout.readline() == f"1 2 {site.folder}/jobs/c/job-2\n"
        site.driver.give_notice(session)
        assert site.end(session).exit_code == 128 + signal.SIGKILL
        assert shell.wait(30) == -signal.SIGHUP


def test_a_job_that_ignores_notice_is_killed_with_all_that_it_has_started(site):
    site.open()
    job = site.start("sh", "-c", "trap '' TERM; setsid sleep 300 & echo $!; wait")
    escaped = psutil.Process(int(site.event(job, "logged").log))
    site.driver.give_notice(job)
    end = site.end(job)
    assert (end.interrupted, end.exit_code, escaped.is_running()) == (True, 137, False)


def withdraw_once_signalled(site, script, nodes=("here",), resumable=True, notice_s=3, wrapper="exec %s"):
    """Each replica prints a line when it is ready, and one for each signal. Then it follows the script."""
    program = shlex.join(["sh", "-c", f"trap 'echo told' TERM; echo ready; {script}"])
    job = site.start("sh", "-c", wrapper % program, nodes=nodes)
    job = site.driver.journal.stays[job.attempt].decision = replace(job, job=replace(job.job, resumable=resumable))
    eventually(lambda: site.event(job, "logged").log.count("ready") == len(nodes))
    site.driver.give_notice(replace(job, notice_s=notice_s))
    eventually(lambda: site.event(job, "logged").log.count("told") == len(nodes))
    site.driver.withdraw_notice(job)
    return job


def test_a_job_whose_notice_is_withdrawn_outlives_it_and_can_be_given_another(site):
    site.open()
    job = withdraw_once_signalled(site, "while true; do sleep 0.1; done", wrapper="%s; echo next")
    deadline_s = site.driver.journal.stays[job.attempt].withdrawn_leave_by_s
    eventually(lambda: site.driver.look() or time.time() > deadline_s + 0.5)
    assert site.driver.journal.live()
    site.driver.give_notice(replace(job, notice_s=60))
    eventually(lambda: site.event(job, "logged").log.count("told") == 2)
    site.driver.kill(job.attempt)
    end = site.end(job)
    assert (end.interrupted, end.exit_code) == (True, 137)


@pytest.mark.parametrize("status", [0, 1])
def test_a_replica_that_leaves_after_the_withdrawal_takes_its_gang_along_as_interrupted(site, status):
    site.open()
    script = f'until [ "$RANK" = 1 -a -e {site.folder}/saved ]; do sleep 0.1; done; exit {status}'
    job = withdraw_once_signalled(site, script, nodes=["here", "here"])
    site.driver.look()
    site.driver.journal.stays[job.attempt].withdrawn_leave_by_s -= 3
    (site.folder / "saved").touch()
    end = site.end(job)
    assert (end.kind, end.interrupted) == ("ended", True)


@pytest.mark.parametrize(("status", "kind"), [(0, "ended"), (3, "failed")])
def test_an_end_long_after_a_withdrawn_notice_is_the_jobs_own(site, status, kind):
    site.open()
    job = withdraw_once_signalled(
        site, f"until [ -e {site.folder}/done ]; do sleep 0.1; done; exit {status}", resumable=False
    )
    site.driver.journal.stays[job.attempt].withdrawn_leave_by_s -= 60
    (site.folder / "done").touch()
    end = site.end(job)
    assert (end.kind, end.interrupted, end.exit_code) == (kind, False, status)


SAY_DONE = 'touch "$TRANCHE_DONE_FILE"'
AWAIT_DONE = "until [ -e .done-1-0 ]; do sleep 0.1; done"
REPORT_DONE = (
    f"PYTHONPATH={Path(tranche.__file__).parents[1]} {sys.executable} -Sc 'import tranche; tranche.report_done()'"
)


@pytest.mark.parametrize(
    ("scripts", "is_interrupted"),
    [
        ([REPORT_DONE], False),
        (["true"], True),
        ([f"{SAY_DONE}; exit 1"], True),
        ([SAY_DONE, AWAIT_DONE], False),
        ([SAY_DONE, "exit 1"], True),
    ],
    ids=["done", "silent", "done but fails", "one of a gang says it", "another of the gang fails"],
)
def test_under_notice_a_job_has_completed_only_if_it_says_so_and_exits_with_0(site, scripts, is_interrupted):
    site.open()
    cases = "".join(f"{rank}) {script};; " for rank, script in enumerate(scripts))
    script = f"trap 'told=1' TERM; echo ready; until [ $told ]; do sleep 0.1; done; case $RANK in {cases}esac"
    job = site.start("sh", "-c", f"sh -c {shlex.quote(script)} && echo next", nodes=["here"] * len(scripts))
    eventually(lambda: site.event(job, "logged").log.count("ready") == len(scripts))
    site.driver.give_notice(replace(job, notice_s=60))
    end = site.end(job)
    assert (end.kind, end.interrupted) == ("ended", is_interrupted)
    assert ("next" in end.log) == (scripts[0] in (REPORT_DONE, SAY_DONE))


def test_a_gang_that_is_done_after_a_withdrawn_notice_takes_its_time_and_has_completed(site):
    site.open()
    script = f'until [ -e {site.folder}/leave-$RANK ]; do sleep 0.1; done; [ "$RANK" = 1 ] || {SAY_DONE}'
    job = withdraw_once_signalled(site, script, nodes=["here", "here"], notice_s=60)
    (site.folder / "leave-0").touch()
    eventually(lambda: site.driver.look() or "ended" in site.driver.hosts["here"].answer.said["replicas"]["1-0"])
    site.driver.look()
    assert site.driver.journal.stays[job.attempt].leave_by_s is None
    (site.folder / "leave-1").touch()
    end = site.end(job)
    assert (end.kind, end.interrupted) == ("ended", False)


def test_one_replica_that_fails_ends_the_gang_with_its_exit_code(site):
    site.open()
    end = site.end(site.start("sh", "-c", '[ "$RANK" = 1 ] && exit 3; sleep 300', nodes=["here", "here"]))
    assert (end.kind, end.exit_code, end.interrupted) == ("failed", 3, False)


@pytest.mark.parametrize(
    ("command", "details", "kind", "cause"),
    [
        (["no-such-program"], {}, "failed", "cannot run no-such-program"),
        (["true"], {"gpus": 3}, "refused", "not have enough free GPUs"),
        (["true"], {"image": "torch"}, "refused", "no images"),
        (["true"], {"environment": {"A=B": "c"}}, "failed", "illegal environment variable"),
    ],
)
def test_a_job_that_cannot_run_says_why(site, command, details, kind, cause):
    site.open()
    end = site.end(site.start(*command, **details))
    assert (end.kind, cause in end.message + end.log) == (kind, True)


def test_a_job_runs_once_however_often_it_is_started_and_whenever_the_launcher_dies(site):
    driver = site.open()
    job = site.start("sh", "-c", f"echo ran >> {site.folder}/runs; sleep 0.5")
    for pause_s in (0, 0.02, 0.05, 0.2, 0.5):
        time.sleep(pause_s)
        driver.close()
        driver = site.open()
        driver.start(job)
    driver.acknowledge([site.event(job, "started"), site.end(job)])
    driver.start(job)
    assert (driver.running(), (site.folder / "runs").read_text()) == ([], "ran\n")


def test_gpus_their_activity_and_foreign_programs_are_read_from_nvidia_smi(site, monkeypatch):
    site.script("nvidia-smi", NVIDIA_SMI)
    (site.folder / "nvidia-smi.gpus").write_text(GPUS + "2, GPU-cc, NVIDIA H100 80GB HBM3, [N/A], 0\n")
    (site.folder / "nvidia-smi.apps").write_text(f"GPU-bb, {os.getpid()}\n")
    monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")
    driver = site.open(gpus=None)
    [node], [use] = driver.inventory(), driver.uses()
    assert (node.gpus, node.foreign_gpus, node.gpu_model, use.payer.user) == (3, 1, "NVIDIA H100 80GB HBM3", ME)
    idle, unmeasured = site.start(), site.start()
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=2 " in site.event(unmeasured, "started").connect
    site.event(idle, "started")
    watch = GpuWatch(driver.readings, driver)
    watch.with_faults([node]), watch.read()
    assert [(each.attempt, each.idle_gpus) for each in watch.activities()] == [(idle.attempt, 1)]


def test_a_host_whose_nvidia_smi_fails_keeps_its_gpus_and_takes_no_work(site, monkeypatch):
    site.script("nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")
    with pytest.raises(ClusterError, match="version mismatch"):
        site.open(gpus=None).inventory()
    site.driver.journal.note("sizes", {"here": 8})
    site.driver.close()
    assert [(node.gpus, node.health) for node in site.open(gpus=None).inventory()] == [(8, "draining")]


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can run a job as another user.")
def test_a_job_runs_as_its_owner_and_never_as_a_system_account(site):
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o777)
        site.open(jobs_as="owner", workdir=shared)
        assert site.end(site.start("id", "-un", owner="nobody")).log == "nobody\n"
    for owner, cause in [("root", "is a system account"), ("no-such-person", "name not found")]:
        assert cause in site.end(site.start(sys.executable, owner=owner)).message


def test_no_job_runs_unless_a_user_is_named(site):
    site.open(jobs_as="")
    assert "--jobs-as" in site.end(site.start("true")).message


@pytest.mark.parametrize(("says_done", "interrupted"), [('touch "$TRANCHE_DONE_FILE"; ', False), ("", True)])
def test_the_role_that_a_job_ends_with_decides_whether_it_has_finished_under_notice(site, says_done, interrupted):
    site.open(gpus=2)
    trainer = ["sh", "-c", f"trap 'sleep 0.3; {says_done}exit 0' TERM; echo ready; while :; do sleep 0.05; done"]
    roles = [Role("trainer", 1, 1, command=trainer), Role("head", 1, 0, command=["sleep", "600"])]
    job = site.start(nodes=["here"] * 2, roles=roles, ends_with="trainer")
    eventually(lambda: "ready" in site.event(job, "logged").log)
    site.driver.give_notice(replace(job, notice_s=30))
    end = site.end(job)
    assert (end.kind, end.interrupted) == ("ended", interrupted)
