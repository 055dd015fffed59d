"""Code, apps, roles and work without GPUs in jobs that are submitted to Tranche, on a real Slurm."""

import re
import shlex
import subprocess
from dataclasses import replace

import psutil

from formats.dcgm import GpuActivity
from launchers.job_environment import port_of
from launchers.protocol import Role
from launchers.slurm import doctor
from launchers.slurm.config import SlurmConfig
from tests.launchers.slurm.site import USER
from tests.launchers.trainers import TRAINER

OWNER = {"owner": USER, "project": "p"}
HOST = "echo $SLURMD_NODENAME; exit\n"


def output(home):
    return "".join(path.read_text() for path in home.glob("slurm-*.out"))


def test_a_job_runs_at_its_commit_hears_notice_and_leaves_its_folder_to_the_next(slurm, hand, home):
    git = "git -c user.name=a -c user.email=a@example.org"
    make = f"cd '{home}'; git init -q origin; cd origin; echo code >file; git add .; {git} commit -qm a"
    commit = slurm.run("sh", "-ec", f"{make}; git rev-parse HEAD", user=USER).stdout.strip()
    code = {"folder": "/not/shared", "repository": f"{home}/origin", "commit": commit}
    command = ["sh", "-c", f'cp file "$TRANCHE_CHECKPOINT_DIR/saved"; {TRAINER}']
    first = hand.run(None, "n1", command=command, **OWNER, **code)
    hand.until(lambda: "ready" in hand.driver.journal.stays[first.attempt].log)
    hand.driver.give_notice(first)
    assert (hand.end(first).interrupted, "\nsaved\n" in hand.end(first).log) == (True, True)
    assert (home / "tranche-jobs/job-1").owner() == USER

    command = ["sh", "-c", 'echo "$(cat "$TRANCHE_CHECKPOINT_DIR/saved") in $PWD."']
    for where in ({"folder": str(slurm.work)}, {}):
        resumed = hand.decision(None, ["n2"], command=command, folder_of=1, **OWNER, **where)
        hand.driver.start(replace(resumed, job=replace(resumed.job, id=2)))
    hand.until(lambda: all(f"code in {folder}." in output(home) for folder in (slurm.work, home)))


def test_output_that_its_owner_has_swapped_for_a_link_or_a_pipe_is_not_read(slurm, hand, home, tmp_path):
    (private := tmp_path / "private").write_text("the launcher's own")
    private.chmod(0o600)
    swaps = [f"ln -s {private}", "mkfifo"]
    commands = [["sh", "-ec", f"rm slurm-$SLURM_JOB_ID.out; {swap} slurm-$SLURM_JOB_ID.out"] for swap in swaps]
    decisions = [hand.start(None, "n1", command=command, **OWNER) for command in commands]
    assert [(end.kind, end.log) for end in map(hand.end, decisions)] == [("ended", "")] * 2


def test_an_app_is_reached_by_a_tunnel_and_its_secrets_are_only_in_its_script(slurm, hand, home, monkeypatch):
    (program := home / "jupyter").write_text('#!/bin/sh\necho "$1 on $JUPYTER_PORT: $JUPYTER_TOKEN $KEY"; sleep 600\n')
    program.chmod(0o755)
    secrets = {"JUPYTER_TOKEN": "hidden-1", "KEY": "hidden-2"}
    environment = secrets | {"PATH": f"{home}:{slurm.environment['PATH']}"}
    details = {"app": "jupyter", "job_class": "session", "folder": str(home), "environment": environment}
    decision = replace(hand.decision(None, ["n2"], **OWNER, **details), attempt_token="hidden-3")
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda words, **options: commands.append(words) or run(words, **options))
    hand.driver.start(decision)
    port = port_of(decision.attempt)
    hand.until(lambda: hand.events(decision) and f"lab on {port}: hidden-1 hidden-2" in output(home))
    started = hand.events(decision)[0]
    assert started.connect == f"ssh -N -L {port}:127.0.0.1:{port} n2"

    commands += [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    shown = repr(commands) + slurm.run("sh", "-c", "scontrol -d show job; scontrol show step").stdout
    assert (all(each in shown for each in ("'sbatch'", "'srun'", str(program))), "hidden-" in shown) == (True, False)
    # These two files are what job_script and job_env send to slurmdbd.
    kept = slurm.folder.glob(f"state/hash.*/job.{started.native_id}/*")
    assert {path.name: path.read_bytes().count(b"hidden-") for path in kept} == {"script": 3, "environment": 0}
    for flags, verdict in [("job_env", "ok"), ("job_env,job_script", "advice")]:
        config = SlurmConfig(hand.driver._site.config.values | {"AccountingStoreFlags": flags})
        monkeypatch.setattr(SlurmConfig, "read", lambda config=config: config)
        assert [each.verdict for each in doctor.examine().findings if each.subject == "secrets"] == [verdict]


def test_a_job_without_gpus_sees_none_and_its_cpus_are_not_foreign(slurm, hand, home):
    slurm.until(slurm.sbatch("-wn1", "-c3"), "RUNNING")
    command = ["sh", "-c", 'echo "sees [${CUDA_VISIBLE_DEVICES-all}]"; sleep 600']
    sizes = {"gpus_per_replica": 0, "cpu_millis": 2000, "memory_mib": 500}
    decision = hand.run(None, "n1", "n1", command=command, **OWNER, **sizes)
    hand.until(lambda: output(home).count("sees []") == 2)
    job = hand.events(decision)[0].native_id
    assert slurm.show(job, "tres-alloc").startswith("cpu=4,mem=1000M")
    assert "(IDX:0" not in slurm.run("sinfo", "-hNO", "GresUsed:0").stdout
    assert [node.foreign_cpu_millis for node in hand.driver.inventory()] == [3000, 0]


def test_roles_get_their_own_sizes_on_the_chosen_nodes_and_leave_on_notice_as_one(slurm, hand, home):
    say = "$TRANCHE_ROLE $RANK/$WORLD_SIZE $SLURMD_NODENAME [${CUDA_VISIBLE_DEVICES-all}] $SLURM_CPUS_PER_TASK"
    command = ["sh", "-c", f'echo "is {say} $TRANCHE_ADDRESSES_HEAD"; {TRAINER}']
    roles = [
        Role("trainer", 1, 2, 3000, 700, command=command),
        Role("server", 2, 1, command=command),
        Role("head", 1, 0, 1000, command=command),
    ]
    decision = hand.run(None, "n1", "n1", "n2", "n2", roles=roles, **OWNER)
    hand.until(lambda: output(home).count("ready") == 4)
    said, head = sorted(re.findall(r"(?m)^is (.*)", output(home))), f"127.0.0.1:{port_of(decision.attempt, 1)}"
    assert [re.sub(r"\d(?=[],])", "g", line) for line in said] == [
        f"head 0/1 n2 [] 2 {head}",
        f"server 0/2 n1 [g] 1 {head}",
        f"server 1/2 n2 [g] 2 {head}",
        f"trainer 0/1 n1 [g,g] 3 {head}",
    ]
    assert sorted(re.findall(r"\d(?=[],])", said[1] + said[3])) == ["0", "1", "2"]
    steps = re.findall(r"Name=(\w+).*\n *TRES=.*mem=(\d+)M", slurm.run("scontrol", "show", "step").stdout)
    assert {("head", "200"), ("server", "100"), ("server", "200"), ("trainer", "700")} <= set(steps)
    stay, gpus = hand.driver.journal.stays[decision.attempt], [GpuActivity("", str(n), "", "", 0) for n in range(4)]
    assert [sum(hand.driver.holds(stay, node, gpu) for gpu in gpus) for node in ("n1", "n2")] == [3, 1]
    assert [node.foreign_gpus for node in hand.driver.inventory()] == [0, 0]
    assert "n1" in slurm.run("script", "-qc", stay.connect, "/dev/null", user=USER, script=HOST).stdout

    hand.driver.give_notice(decision)
    assert (hand.end(decision).interrupted, output(home).count("saved")) == (True, 4)
    assert (slurm.is_idle(), hand.offered()) == (True, {})
    ids = stay.native_id.split(",")
    assert (len(ids), [use for use in hand.driver.uses() if use.key.partition("@")[0] in ids]) == (2, [])


def test_replicas_that_are_spread_unevenly_run_where_they_were_placed(slurm, hand, home):
    command = ["sh", "-c", 'echo "$RANK/$WORLD_SIZE on $SLURMD_NODENAME"']
    end = hand.end(hand.start(None, "n1", "n2", "n2", command=command, **OWNER))
    assert (end.kind, sorted(re.findall(r"\S+ on n\d", end.log))) == ("ended", ["0/3 on n1", "1/3 on n2", "2/3 on n2"])


def test_a_job_with_roles_ends_with_its_deciding_role_or_its_first_failure(slurm, hand, home):
    def start(nodes, ends_with, first, second):
        commands = {"first": first, "second": second}
        roles = [Role(name, 1, int(name == "first"), command=["sh", "-c", each]) for name, each in commands.items()]
        return hand.start(None, *nodes.split(), roles=roles, ends_with=ends_with, **OWNER)

    done = f"PYTHONPATH={slurm.with_client()} /usr/bin/python3 -B -c 'import tranche; tranche.report_done()'"
    saves = f"trap 'is_told=1' TERM; echo ready; until [ $is_told ]; do sleep 0.1; done; {done}"
    decisions = [
        start("n1 n1", "second", "sleep 600", "true"),
        start("n1 n1", "second", "exit 3", "sleep 600"),
        start("n2 n2", "", "true", "sleep 1; exit 4"),
        start("n2 n2", "", "true", "true"),
        start("n1 n2", "second", "echo ready; exec sleep 600", f"exec sh -c {shlex.quote(saves)}"),
    ]
    hand.until(lambda: output(home).count("ready") == 2)
    hand.driver.give_notice(decisions[-1])
    ends = [(end.kind, end.exit_code, end.interrupted) for end in map(hand.end, decisions)]
    assert ends == [("failed" if code else "ended", code, False) for code in (0, 3, 4, 0, 0)]
    assert slurm.is_idle()
