"""Running Slurm's commands, never through a shell."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from launchers.driver import ClusterError

TIMEOUT_S = 30
PARTITION_TRIES = 12
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
_OUTAGE = re.compile(
    r"unable to contact|timed out|connection|socket|zero bytes|munge|authentication|standby|temporarily|try again"
    r"|configuration source|backing off|rate limit",
    re.IGNORECASE,
)
_BUSY_JOB = re.compile(r"temporarily unavailable for job")
"""slurmctld's own answer about one job, which must not hold up the others."""


class SlurmRefusal(ClusterError):
    """Slurm was reached, and refused the command."""


def run(
    *command: str,
    environment: Mapping[str, str] | None = None,
    script: str = "",
    user: pwd.struct_passwd | None = None,
) -> str:
    """Returns what it prints."""
    try:
        done: subprocess.CompletedProcess[bytes] = subprocess.run(
            command,
            input=script.encode(errors="replace"),
            capture_output=True,
            timeout=TIMEOUT_S,
            **surroundings(environment, user),
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} has not answered in {TIMEOUT_S} s.") from None
    except OSError as error:
        raise ClusterError(f"{command[0]} cannot be run: {error.strerror}.") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())[:500].rstrip(".")
        is_outage = done.returncode < 0 or (_OUTAGE.search(said) and not _BUSY_JOB.search(said))
        raise (ClusterError if is_outage else SlurmRefusal)(f"{command[0]} failed: {said or done.returncode}.")
    return done.stdout.decode(errors="replace")


def surroundings(environment: Mapping[str, str] | None, user: pwd.struct_passwd | None) -> dict[str, Any]:
    """For `subprocess`. A command inherits neither the launcher's token nor defaults such as SQUEUE_USERS."""
    inherited = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    options: dict[str, Any] = {"env": {**inherited, **(environment or {})}, "cwd": "/"}
    if user and user.pw_uid != os.geteuid():
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    return options


def show(what: str, first_field: str) -> list[dict[str, str]]:
    """The fields of each record, for records that only operators write."""
    text = run("scontrol", "--all", "--oneliner", "show", what, environment={"SLURM_TIME_FORMAT": "%s"})
    records = (line.split() for line in text.splitlines() if line.lstrip().startswith(f"{first_field}="))
    return [dict(word.partition("=")[::2] for word in reversed(words)) for words in records]


def update(job_id: str, **fields: object) -> None:
    command = "scontrol", "update", f"JobId={job_id}", *(f"{name}={value}" for name, value in fields.items())
    # Without accounting, Slurm 26.05 refuses nearly every second change of partition with a stale errno.
    for _ in range(PARTITION_TRIES - 1 if "Partition" in fields else 0):
        with suppress(SlurmRefusal):
            run(*command)
            return
    run(*command)


def version() -> tuple[int, int]:
    if not (found := re.search(r"(\d+)\.(\d+)", run("squeue", "--version"))):
        raise ClusterError("squeue does not say which version it is.")
    return int(found[1]), int(found[2])


def controller_time_s() -> int:
    if not (found := re.search(r"sdiag output at .*\((\d+)\)", run("sdiag"))):
        raise ClusterError("sdiag does not say what time it is.")
    return int(found[1])
