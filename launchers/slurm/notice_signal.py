"""The signal that a job's script asks for before its end, with `#SBATCH --signal`. Its notice is that signal too."""

import re
import shlex
import signal
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NamedTuple

from launchers.slurm import commands

DEFAULT_LEAD_S = 60
_OPTION = re.compile(r"--sig(?:n(?:al?)?)?")
_VALUE = re.compile(r"(?:([RB]{1,2}):)?(?:SIG)?([A-Z0-9]{1,8})(?:@([0-9]{1,5}))?", re.IGNORECASE)


class NoticeSignal(NamedTuple):
    name: str
    """Or its number, as `scancel` takes it."""
    lead_s: int
    only_to_script: bool


def notice_signal_of(job_id: str) -> NoticeSignal | None:
    """Slurm does not list a job's --signal, so it is read from the script. A job from `srun` has none."""
    with suppress(commands.SlurmRefusal):
        return read_directive(commands.run("scontrol", "write", "batch_script", job_id, "-"))
    return None


def read_directive(script: str) -> NoticeSignal | None:
    """As for `sbatch`, directives end at the first command, and the last one counts."""
    header = takewhile(lambda line: not line.strip() or line.lstrip().startswith("#"), script.split("\n"))
    words = []
    for line in (line for line in header if line.startswith("#SBATCH")):
        with suppress(ValueError):
            for word in shlex.split(line.removeprefix("#SBATCH"), comments=True):
                words += word.split("=", 1) if word.startswith("--") else [word]
    values = [value for option, value in pairwise(words) if _OPTION.fullmatch(option)]
    if not (values and (found := _VALUE.fullmatch(values[-1]))):
        return None
    flags, name, lead_s = (found[1] or "").upper(), found[2].upper(), int(found[3] or DEFAULT_LEAD_S)
    is_known = name.isdigit() or f"SIG{name}" in signal.Signals.__members__
    return NoticeSignal(name, lead_s, "B" in flags) if is_known else None
