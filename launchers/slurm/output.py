"""Reading what a job that was submitted to Tranche has printed, from the file in its owner's home."""

from pathlib import Path

from launchers.driver import ClusterError
from launchers.journal import Stay
from launchers.protocol import MAX_LOG_CHARS
from launchers.slurm import commands
from launchers.slurm.submitting import unix_user

READ_WITHIN_S = 2


def output_of(stay: Stay) -> str:
    """Its end, or nothing. It is read with its owner's rights, since they can put a link or a pipe in its place."""
    try:
        user = unix_user(stay.decision.job.owner, as_owners=True)
        path = Path(user.pw_dir, f"slurm-{stay.native_id.partition(',')[0]}.out")
        tail = "tail", f"--bytes={MAX_LOG_CHARS}", str(path)
        return commands.run("timeout", "--signal=KILL", str(READ_WITHIN_S), *tail, user=user)
    except ClusterError:
        return ""
