"""A job's processes, and which of them its notice is for. It is copied to the job's hosts, so it stands alone."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TORCHRUN = "TORCHELASTIC_RUN_ID"
"""It is in the environment of each trainer that torchrun starts."""
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ksh93", "csh", "tcsh", "fish", "busybox"}
_LEFT_ALONE = {"tee", "srun"}
"""Without its `tee`, a trainer's next line of output would end it. `srun` kills its tasks if it is signalled."""


class ProcessEntry(NamedTuple):
    parent: int
    began: str
    is_paused: bool
    title: str


class Audience(NamedTuple):
    wrappers: list[int]
    """They wait for other processes, and would die of SIGTERM, as a script does. Each comes before its children."""
    programs: list[int]
    """They do the work, or have said what to do on SIGTERM."""


def processes() -> dict[int, ProcessEntry]:
    """Every process that has not ended."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            head, _, rest = (entry / "stat").read_text(errors="replace").rpartition(")")
            if (fields := rest.split()) and fields[0] != "Z":
                found[int(entry.name)] = ProcessEntry(
                    int(fields[1]), fields[19], fields[0] == "T", head.partition("(")[2]
                )
    return found


def children(pid: int, table: dict[int, ProcessEntry]) -> list[int]:
    return [child for child, process in table.items() if process.parent == pid]


def descendants(pid: int, table: dict[int, ProcessEntry]) -> list[int]:
    found = children(pid, table)
    for each in found:
        found += children(each, table)
    return found


def environment(pid: int) -> dict[str, str]:
    """What a process was started with. Empty if it cannot be read."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def signal_each(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def audience(roots: Iterable[int], table: dict[int, ProcessEntry]) -> Audience:
    """The processes from `roots` down, but none below a program that handles SIGTERM.

    Such a program stops its own workers. PyTorch's data loaders would die of a signal from anybody else, and crash the
    trainer before it has saved. A shell is no such program: it runs its trap only once its command has ended.
    Nor is torchrun, which would signal each trainer's whole process group. It is left to wait for its trainers.
    """
    found, ahead = Audience([], []), list(roots)
    for pid in ahead:
        name, below = _name(pid), children(pid, table)
        caught, ignored = _signals(pid, "SigCgt"), _signals(pid, "SigIgn")
        if name in _LEFT_ALONE:
            continue
        if _TORCHRUN not in environment(pid) and any(_TORCHRUN in environment(child) for child in below):
            ahead += below
        elif name in _SHELLS:
            # With a trap on EXIT, bash catches all fatal signals, only to run that and die.
            survives = signal.SIGTERM in ignored or (signal.SIGTERM in caught and signal.SIGILL not in caught)
            runs_srun = any(_name(each) == "srun" for each in descendants(pid, table))
            (found.programs if survives and not (runs_srun or table[pid].is_paused) else found.wrappers).append(pid)
            ahead += below
        elif signal.SIGTERM not in caught and (below or table[pid].is_paused):
            found.wrappers.append(pid)
            # A helper that ignores it, such as multiprocessing's resource tracker, ends only with its parent.
            ahead += [child for child in below if signal.SIGTERM not in _signals(child, "SigIgn")]
        else:
            found.programs.append(pid)
    return found


def tell(find: Callable[[], Audience]) -> Audience:
    """Pause the wrappers, and signal the programs.

    A script that died would end the job while its trainer saves. One that went on would take the work to be finished.
    """
    # Twice, since a script may have started its next command meanwhile.
    for _ in range(2):
        signal_each((told := find()).wrappers, signal.SIGSTOP)
    signal_each(told.programs, signal.SIGTERM)
    return told


def have_exited(told: Audience) -> bool:
    """Whether its programs have. A shell runs its trap only once the scripts that it has called have ended."""
    for pid in reversed(told.programs):
        if _is_alive(pid):
            if _name(pid) in _SHELLS:
                table = processes()
                end([each for each in descendants(pid, table) if each in told.wrappers and table[each].is_paused])
            return False
    return True


def end(paused: list[int]) -> None:
    """They run no further line."""
    for number in (signal.SIGTERM, signal.SIGCONT):
        signal_each(paused, number)


def _is_alive(pid: int) -> bool:
    try:
        return not Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")[2].startswith("Z")
    except OSError:
        return False


def _name(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/exe").readlink().name.removesuffix(" (deleted)")
    except OSError:
        return ""


def _signals(pid: int, field: str) -> set[int]:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines():
            if line.startswith(field):
                return {number for number in range(1, 32) if int(line.split()[1], 16) >> (number - 1) & 1}
    return set()
