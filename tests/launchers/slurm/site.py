"""A real slurmctld and two slurmd with four fake GPUs each, on loopback, in a temporary folder."""

import getpass
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from launchers.defaults import SLURM_WAKE_FILE
from tests.installation import eventually

PLUGIN = Path(__file__).parents[3] / "deploy/slurm/job_submit.lua"
PLUGINS = "JobSubmitPlugins=lua\nCliFilterPlugins=lua\n"
USER = "nobody"
GID = 100
"""The group of `sbatch` jobs. It is not their user's own, as after `newgrp`."""
NODES = ("n1", "n2")
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
_PATH = f"{os.environ['PATH']}:/usr/sbin"
_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
KillWait=0
Licenses=solver:1
ReturnToService=0
NodeName=n1 NodeAddr=127.0.0.1 Port={ports[1]} CPUs=16 RealMemory=8000 Gres=gpu:a100:4 Features=old
NodeName=n2 NodeAddr=127.0.0.1 Port={ports[2]} CoresPerSocket=8 ThreadsPerCore=2 \
  RealMemory=8000 Gres=gpu:h100:4 Features=new
PartitionName=main Nodes=n1,n2 Default=YES
"""


def what_is_missing():
    if getpass.getuser() != "root":
        return "slurmd needs root"
    return next((f"{name} is not installed" for name in _PROGRAMS if not shutil.which(name, path=_PATH)), "")


class Site:
    def __init__(self, folder):
        self.folder, self.work, self.wake_file = folder, folder / "work", folder / "wake"
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _PATH, "SLURM_TIME_FORMAT": "%s"}
        self.daemons = {}

    def configure(self, has_plugin, scheduler):
        self.folder.chmod(0o755)
        self.work.mkdir()
        self.work.chmod(0o1777)
        conf = _CONF.format(folder=self.folder, host=socket.gethostname().partition(".")[0], ports=_free_ports(3))
        conf += f"SchedulerParameters={scheduler}\n" * bool(scheduler) + PLUGINS * has_plugin
        conf += re.search(r"(?m)^JobFileAppend=.*\n", PLUGIN.with_name("slurm.conf").read_text())[0]
        (self.folder / "slurm.conf").write_text(conf)
        shutil.copy(PLUGIN.with_name("cli_filter.lua"), self.folder)
        self.install_plugin()
        # Slurm sets CUDA_VISIBLE_DEVICES only for what are devices. It does not open them.
        for index, device in enumerate(["null", "zero", "full", "urandom"]):
            (self.folder / f"gpu{index}").symlink_to(f"/dev/{device}")
        models = zip(NODES, ("a100", "h100"), strict=True)
        lines = [f"NodeName={node} Name=gpu Type={model} File={self.folder}/gpu[0-3]\n" for node, model in models]
        (self.folder / "gres.conf").write_text("".join(lines))
        (self.folder / "munge.key").touch(mode=0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))

    def install_plugin(self, partitions=""):
        """Slurm loads it again when its time of change is another second."""
        text = PLUGIN.read_text().replace(SLURM_WAKE_FILE, str(self.wake_file))
        path = self.folder / PLUGIN.name
        changed_s = max(time.time(), path.stat().st_mtime + 1 if path.exists() else 0)
        path.write_text(text.replace("TRANCHE_PARTITIONS = {}", f"TRANCHE_PARTITIONS = {{{partitions}}}"))
        os.utime(path, (changed_s, changed_s))

    def start(self):
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        self.spawn("munged", "munged", "--foreground", f"--socket={self.folder}/munge.socket", *files)
        eventually((self.folder / "munge.socket").exists)
        self.spawn("slurmctld", "slurmctld", "-D")
        for node in NODES:
            self.spawn(node, "slurmd", "-D", "-N", node)
        eventually(self.is_idle)

    def spawn(self, name, *command):
        with (self.folder / f"{name}.out").open("a") as out:
            self.daemons[name] = subprocess.Popen(command, env=self.environment, stdout=out, stderr=out)

    def stop(self):
        try:
            if self.daemons.keys() >= set(NODES):
                self.clear()
        finally:
            for daemon in reversed(self.daemons.values()):
                daemon.kill()
                daemon.wait()

    def is_idle(self):
        """A node that backfill has used for a heterogeneous job is `planned` until its next round."""
        states = set(self.run("sinfo", "-hNo", "%T", check=False).stdout.split())
        return bool(states) and states <= {"idle", "planned"}

    def clear(self):
        """Cancel every job, and put every node back in service."""
        # By id, since newer Slurm takes "nobody" for no user.
        if jobs := set(self.run("squeue", "-ho", "%F").stdout.split()):
            self.run("scancel", *jobs, check=False)
            eventually(lambda: not self.run("squeue", "-h").stdout)
        self._kill_orphans()
        if not self.is_idle():
            for node in NODES:
                self.run("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
            eventually(self.is_idle)

    def _kill_orphans(self):
        """proctrack/linuxproc loses them. With proctrack/pgid, each job that has any would take 3 s to end."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.uids().real and process.environ().get("SLURM_CONF") == self.environment["SLURM_CONF"]:
                    process.kill()

    def run(self, *command, user="root", check=True, script=None, gid=None):
        account = pwd.getpwnam(user)
        identity = {"user": account.pw_uid, "group": gid or account.pw_gid, "extra_groups": []}
        done = subprocess.run(
            command, env=self.environment, cwd=self.work, input=script, capture_output=True, text=True, **identity
        )
        assert not (check and done.returncode), done.stderr
        return done

    def sbatch(self, *options, script="sleep 600", account="pretraining"):
        """Submit as an unprivileged user. Returns the job's id."""
        command = "sbatch", "--parsable", f"--account={account}", *options
        return self.run(*command, user=USER, gid=GID, script=f"#!/bin/bash\n{script}\n").stdout.strip()

    def with_client(self):
        """A folder from which jobs can import `tranche`."""
        shutil.copytree(PLUGIN.parents[2] / "tranche", self.work / "tranche", dirs_exist_ok=True)
        return self.work

    def show(self, job_id, field):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job_id}", f"--Format={field}:0").stdout.strip()

    def until(self, job_id, state):
        eventually(lambda: self.show(job_id, "State") == state)


@contextmanager
def running_site(*, has_plugin=True, scheduler="batch_sched_delay=0,bf_interval=1"):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        site = Site(Path(folder))
        site.configure(has_plugin, scheduler)
        try:
            site.start()
            yield site
        finally:
            site.stop()


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
