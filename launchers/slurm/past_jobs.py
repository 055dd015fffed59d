"""How a job ended that Slurm has forgotten, from its accounting."""

from typing import NamedTuple

from launchers.slurm import commands
from launchers.slurm.jobs import ENDED
from launchers.slurm.squeue import exit_code_of


class PastRun(NamedTuple):
    state: str
    started_s: int
    ended_s: int
    exit_code: int | None


def last_run_of(job_id: str) -> PastRun | None:
    options = "--noheader", "--allocations", "--parsable2", f"--jobs={job_id}", "--format=State,Start,End,ExitCode"
    lines = commands.run("sacct", *options, environment={"SLURM_TIME_FORMAT": "%s"}).splitlines()
    state, start, end, exit_code = lines[-1].split("|") if lines else [""] * 4
    state = state.partition(" ")[0]
    is_whole = state in ENDED and start.isdigit() and end.isdigit()
    return PastRun(state, int(start), int(end), exit_code_of(exit_code)) if is_whole else None
