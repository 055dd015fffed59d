"""Telling Tranche, from inside a job, that it has saved its work, that it is done, or where to follow it.

Each kind of launcher gives an attempt a means that is good for that attempt alone, so no person's token is needed.
"""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tranche.client import Client
from tranche.connection import ApiError, Connection

TIMEOUT_S = 3
DONE = "tranche-done"
"""What a job that is done writes into the file that its launcher reads when it has ended."""
TERMINATION_LOG = "/dev/termination-log"
"""That file in a Kubernetes pod. Elsewhere TRANCHE_DONE_FILE names it."""
_END_OF_ROW = "|tranche-end|"


def slurm_mark(report: str) -> re.Pattern[str]:
    """In the comment of a Slurm job: when it last made a report, `checkpoint` or `done`, in seconds since 1970."""
    return re.compile(rf" ?\[tranche-{report}=(\d{{1,12}})\]", re.ASCII)


def report_checkpoint() -> bool:
    """Whether Tranche was told. It never raises, and does nothing outside a job, so training always goes on."""
    return _by_any(_by_file, _by_token, lambda: _by_slurm("checkpoint"), _by_login)


def report_done() -> bool:
    """Say that no work is left. If the job then exits with status 0, it has completed, even if it has had notice.

    Like `report_checkpoint`, it returns whether Tranche was told, and never raises.
    """
    return _by_any(
        lambda: Path(os.environ["TRANCHE_DONE_FILE"]).write_text(DONE), lambda: _by_slurm("done"), _by_termination_log
    )


def report_link(url: str) -> bool:
    """Show a link on the job's page, such as that of its run in an experiment tracker. It never raises either."""
    return _by_any(
        lambda: _link_by_file(url),
        lambda: _as_attempt().call("POST", "attempt/link", {"url": url}),
        lambda: Client(timeout_s=TIMEOUT_S).report_link(int(os.environ["TRANCHE_JOB_ID"]), url),
    )


def _link_by_file(url: str) -> None:
    """As a symbolic link, which a launcher that is root can read without opening anything that a user controls."""
    link = Path(os.environ["TRANCHE_LINK_FILE"])
    link.unlink(missing_ok=True)
    link.symlink_to(url)


def _by_any(*means: Callable[[], object]) -> bool:
    for report in means:
        with suppress(ApiError, OSError, KeyError, ValueError, subprocess.SubprocessError):
            report()
            return True
    return False


def _by_file() -> None:
    Path(os.environ["TRANCHE_CHECKPOINT_FILE"]).touch()


def _by_termination_log() -> None:
    """Only the kubelet makes this file."""
    with Path(TERMINATION_LOG).open("r+") as file:
        file.write(DONE)


def _by_token() -> None:
    _as_attempt().call("POST", "attempt/checkpoint")


def _as_attempt() -> Connection:
    return Connection(os.environ["TRANCHE_URL"], os.environ["TRANCHE_ATTEMPT_TOKEN"], timeout_s=TIMEOUT_S)


def _by_slurm(report: str) -> None:
    """Slurm lets only a job's owner write its comment, which the launcher reads."""
    # One task of an array has the array's own id, by which all the others would be changed too.
    array, job = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ["SLURM_JOB_ID"]
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else job
    # Each component of a heterogeneous job has a row, and the first one's comment counts.
    job += "+0" * ("SLURM_HET_SIZE" in os.environ)
    fields = f"--Format=State:20,admin_comment:8,Comment:0{_END_OF_ROW}"
    listed = _slurm("squeue", "--noheader", "--sort=i", f"--jobs={job}", fields).partition(_END_OF_ROW)[0]
    # Once it has been requeued, a change would send it to the back of the queue.
    if listed[:28] != f"{'RUNNING':20}tranche=":
        raise ValueError("This is no running job of Tranche's.")
    comment = slurm_mark(report).sub("", listed[28:].strip()).removeprefix("(null)")
    comment = f"{comment} [tranche-{report}={int(time.time())}]".strip()
    _slurm("scontrol", "update", f"JobId={job}", f"Comment={comment}")


def _slurm(*command: str) -> str:
    """Without the user's own defaults for squeue, which could leave the job out."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command, env=environment, capture_output=True, check=True, timeout=TIMEOUT_S)
    return os.fsdecode(done.stdout)


def _by_login() -> None:
    """For a person's own shell beside a job, as `tranche debug` opens it."""
    job_id = int(os.environ["TRANCHE_JOB_ID"])
    Client(timeout_s=TIMEOUT_S).report_checkpoint(job_id)
