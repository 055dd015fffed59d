"""Turning a job that was submitted to Tranche into an `sbatch` job of its owner."""

import os
import pwd
import re
import shlex
import time
from collections import Counter
from math import ceil, inf
from pathlib import Path

from launchers.job_environment import FOR_EVER_S, environment_of, rendezvous
from launchers.protocol import Decision
from launchers.slurm import commands
from launchers.slurm.commands import SlurmRefusal
from launchers.slurm.job_requests import TIME_TO_START_S
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.partitions import Partition
from launchers.slurm.site import Site

FIRST_PERSON_UID = 1000


class Reserved(SlurmRefusal):
    """A reservation leaves too little time on these nodes."""


def submit(decision: Decision, comment: str, site: Site, *, as_owners: bool) -> str:
    """Submit it held, with a task for each replica. Returns its id."""
    work, replicas_on = decision.job, Counter(decision.nodes)
    user = _unix_user(work.owner, as_owners)
    if work.image or work.mounts:
        raise SlurmRefusal("Slurm runs a command without an image or mounts.")
    if not (work.command or work.only_holds):
        raise SlurmRefusal("It has no command, which only a debug job or a session can do without.")
    nodes, has_home = ",".join(replicas_on), Path(user.pw_dir).is_dir()
    account = next(iter(work.scopes), work.project.rpartition("/")[2])
    options = {
        "job-name": work.name or f"tranche-{work.id}",
        "comment": comment,
        "account": account,
        "chdir": user.pw_dir if has_home else "/tmp",
        "output": "" if has_home and work.command else os.devnull,
        "nodes": len(replicas_on),
        "nodelist": nodes,
        "ntasks": work.replicas,
        "ntasks-per-node": len(set(replicas_on.values())) == 1 and max(replicas_on.values()),
        "gpus-per-task": work.gpus_per_replica,
        "cpus-per-task": ceil(work.cpu_millis / 1000),
        "mem-per-gpu": ceil(work.memory_mib / work.gpus_per_replica),
    }
    words = [f"--{name}={value}" for name, value in options.items() if value]
    login = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    command, script, refusals = ["sbatch", "--parsable", "--hold", "--no-requeue", *words], _script(decision), []
    partitions = [each for each in site.partitions_with(replicas_on) if each.admits(user.pw_name)]
    least_s = min(_unreserved_s(decision, site), _needed_s(decision))
    for partition in sorted(
        partitions, key=lambda each: (each.is_closed_to(account), -each.longest_s, not each.is_default)
    ):
        where = [f"--partition={partition.name}", f"--time={int(min(partition.longest_s, least_s) // 60)}"]
        try:
            return commands.run(*command, *where, script=script, user=user, environment=login).strip().partition(";")[0]
        except SlurmRefusal as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else SlurmRefusal(f"No partition that is open to it has all of {nodes}.")


def time_limit(job: SlurmJob, decision: Decision, site: Site) -> str:
    """The longest that it may have. That depends on its QOS, which is known only once it has been submitted."""
    partition = site.partitions.get(job.partitions, Partition(job.partitions))
    limit_s = min(partition.longest_s, site.limits.longest_s(job, partition.qos), _unreserved_s(decision, site))
    return "UNLIMITED" if limit_s == inf else str(int(limit_s // 60))


def _needed_s(decision: Decision) -> int:
    return decision.job.min_runtime_s + decision.notice_s + 60


def _unreserved_s(decision: Decision, site: Site) -> float:
    """How long its nodes are free of reservations, less the time to start it."""
    now_s, nodes = time.time(), set(decision.nodes)
    ahead = [each for each in site.reservations.values() if each.is_in_the_way(now_s, inf) and each.nodes & nodes]
    if not (first := min(ahead, key=lambda each: each.starts_s, default=None)):
        return inf
    if (free_s := first.starts_s - now_s - TIME_TO_START_S) < _needed_s(decision):
        raise Reserved(f"Its protection would run into Slurm's reservation {first.name}.")
    return free_s


def _unix_user(owner: str, as_owners: bool) -> pwd.struct_passwd:
    if not as_owners:
        raise SlurmRefusal("This cluster takes jobs only through sbatch: its launcher runs without --submit-as-owners.")
    try:
        user = pwd.getpwnam(owner)
    except (KeyError, ValueError):
        raise SlurmRefusal(f"The cluster has no Unix user “{owner}”.") from None
    if user.pw_uid < FIRST_PERSON_UID:
        raise SlurmRefusal(f"On the cluster “{owner}” is a system account, which runs no jobs.")
    if os.geteuid() not in (0, user.pw_uid):
        raise SlurmRefusal(f"The launcher is not root, so it cannot submit a job as “{owner}”. Use sbatch.")
    return user


def _script(decision: Decision) -> str:
    work = decision.job
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in work.environment):
        raise SlurmRefusal("The name of an environment variable has only letters, digits and underscores.")
    if work.only_holds:
        return f"#!/bin/sh\nexec sleep {FOR_EVER_S}\n"
    exports = [f"export {name}={shlex.quote(value)}" for name, value in environment_of(decision).items()]
    cpus = [f"--cpus-per-task={ceil(work.cpu_millis / 1000)}"] * bool(work.cpu_millis)
    # The script runs on the node of the first task.
    meeting = " ".join(
        map("=".join, rendezvous(decision, "$SLURM_PROCID", "$MASTER_ADDR", work.roles_by_rank[0]).items())
    )
    # Otherwise Lightning takes it that srun has started a process for each GPU.
    meeting += " SLURM_JOB_NAME=interactive"
    # Through `sh`, since srun would take a lone colon in the command for the start of another.
    task = ["/bin/sh", "-c", f"export {meeting}; exec {shlex.join(work.command)}"]
    srun = shlex.join(["srun", "--kill-on-bad-exit", *cpus, *task])
    return "\n".join(["#!/bin/sh", *exports, 'export MASTER_ADDR="$(uname -n)"', srun, ""])
