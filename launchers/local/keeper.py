"""Runs and watches one replica, whatever becomes of the launcher. It is copied to each host, so it stands alone.

In its folder it reads `spec` and `leave`, writes `started`, `ended` and `log`, and holds `lock` while it lives.
While the host's `lease` has run out, the replica is paused: the launcher may be about to start its job elsewhere.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import pwd
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

POLL_S = 0.05
LEAST_UID = 1000
_SET_CHILD_SUBREAPER = 36
_TORCHRUN = "TORCHELASTIC_RUN_ID"
"""It is in the environment of each trainer that torchrun starts."""
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ksh93", "csh", "tcsh", "fish", "busybox"}


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        return None


def write(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def uptime_s() -> float:
    """The clock of leases. Nobody can set it, and it goes on while the host is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def processes() -> dict[int, tuple[int, str]]:
    """Every process that has not ended, with its parent and when it began."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (entry / "stat").read_text(errors="replace").rpartition(")")[2].split()
            if fields and fields[0] != "Z":
                found[int(entry.name)] = int(fields[1]), fields[19]
    return found


def descendants(pid: int) -> set[int]:
    parents, found = processes(), {pid}
    while more := {child for child, (parent, _) in parents.items() if parent in found} - found:
        found |= more
    return found - {pid}


def environment(pid: int) -> dict[str, str]:
    """What a process was started with. Empty if it cannot be read."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def signal_each(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def told_of_notice() -> list[int]:
    """The job's processes, each before its children, but none below a program that handles SIGTERM.

    Such a program stops its own workers. PyTorch's data loaders would die of a signal from anybody else, and crash the
    trainer before it has saved. A shell is no such program: it runs its trap only once its command has ended.
    Nor is torchrun, which would signal each trainer's whole process group. It is left to wait for its trainers.
    """
    parents, told = processes(), []
    ahead = [child for child, (parent, _) in parents.items() if parent == os.getpid()]
    for each in ahead:
        with suppress(OSError, StopIteration):
            program = Path(f"/proc/{each}/exe").resolve().name
            status = Path(f"/proc/{each}/status").read_text(errors="replace").splitlines()
            caught = int(next(line for line in status if line.startswith("SigCgt:")).split()[1], 16)
            children = [child for child, (parent, _) in parents.items() if parent == each]
            is_torchrun = _TORCHRUN not in environment(each) and any(_TORCHRUN in environment(c) for c in children)
            if is_torchrun or program in _SHELLS or not caught >> (signal.SIGTERM - 1) & 1:
                ahead += children
            # Without its `tee`, a trainer's next line of output would end it.
            if program != "tee" and not is_torchrun:
                told.append(each)
    return told


class Fence(threading.Thread):
    """Pauses the job without a lease. It is a thread, since a cut-off host may hang in reading a file over NFS."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self.lease_until_s = self.read_lease()

    def read_lease(self) -> float:
        """Without a file there is no limit: the last launcher has said goodbye."""
        return read(self._folder.parent.parent / "lease") or math.inf

    def run(self) -> None:
        while True:
            while uptime_s() < self.lease_until_s:
                time.sleep(POLL_S)
            paused_at_s = uptime_s()
            while uptime_s() >= self.lease_until_s:
                signal_each(descendants(os.getpid()), signal.SIGSTOP)
                time.sleep(POLL_S)
            with suppress(OSError), (self._folder / "log").open("a") as log:
                print(f"tranche: paused for {uptime_s() - paused_at_s:.0f} s, cut off from the launcher", file=log)
            signal_each(descendants(os.getpid()), signal.SIGCONT)


def keep(folder: Path) -> None:
    spec = read(folder / "spec")
    (folder / "spec").unlink()
    try:
        user = _user(spec)
    except (KeyError, PermissionError) as error:
        write(folder / "ended", {"at": time.time(), "refusal": str(error).strip("\"'")})
        return
    # So that a process which leaves the job's group, as torchrun's workers do, is still found below this one.
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    workdir = Path(spec["workdir"] or f"{user.pw_dir}/tranche-jobs") / spec["job_folder"]
    done_file = str(workdir / spec["done_file"])
    spec["environment"] |= {"TRANCHE_CHECKPOINT_FILE": str(workdir / ".checkpointed"), "TRANCHE_DONE_FILE": done_file}
    started = {"at": time.time(), "workdir": str(workdir), "done_file": done_file, "keeper": os.getpid()}
    fence = Fence(folder)
    write(folder / "started", started)
    if not (pid := os.fork()):
        _become_the_job(spec, user, workdir, folder / "log")
    write(folder / "started", started | {"pid": pid, "began": processes().get(pid, (0, ""))[1]})
    fence.start()
    exit_code, was_told = _wait(pid, folder, fence)
    write(folder / "ended", {"at": time.time(), "exit_code": exit_code, "was_told": was_told})


def _user(spec: dict[str, Any]) -> pwd.struct_passwd:
    if not spec["user"]:
        raise PermissionError("It would have the launcher's rights. The launcher's --jobs-as must name a user.")
    user = pwd.getpwnam(spec["user"])
    if spec["is_owner"] and user.pw_uid < LEAST_UID:
        raise PermissionError(f"{user.pw_name} is a system account, and runs nobody's jobs.")
    if user.pw_uid != os.geteuid() != 0:
        raise PermissionError(f"Only root can run a job as {user.pw_name}.")
    return user


def _become_the_job(spec: dict[str, Any], user: pwd.struct_passwd, workdir: Path, log: Path) -> NoReturn:
    try:
        os.setsid()
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, 256)
        if user.pw_uid != os.geteuid():
            os.initgroups(user.pw_name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
        workdir.mkdir(parents=True, exist_ok=True)
        os.chdir(workdir)
        # Python ignores these two, and a program that it starts would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        own = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
        inherited = {name: os.environ[name] for name in ("PATH", "LANG", "TZ", "LD_LIBRARY_PATH") if name in os.environ}
        os.execvpe(spec["command"][0], spec["command"], inherited | own | spec["environment"])
    except (OSError, ValueError) as error:
        os.write(2, f"tranche: cannot run {spec['command'][0]}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


def _wait(pid: int, folder: Path, fence: Fence) -> tuple[int, bool]:
    """Wait for all the job's processes. They are killed when the first exits, or after notice at the deadline.

    A notice is withdrawn by deleting `leave`. Its deadline then holds only if the first process exits.
    """
    exit_code, deadline, has_notice, was_told = None, 0.0, False, False
    while True:
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == pid:
                    exit_code = os.waitstatus_to_exitcode(reaped[1])
        except ChildProcessError:
            assert exit_code is not None
            return 128 - exit_code if exit_code < 0 else exit_code, was_told
        # The agent writes these in the other order, so a new lease never wakes a job that was given up meanwhile.
        lease_until_s, leave_by = fence.read_lease(), read(folder / "leave")
        if leave_by is not None and exit_code is None and not has_notice:
            was_told = True
            signal_each(told_of_notice(), signal.SIGTERM)
        if has_notice := leave_by is not None:
            deadline = leave_by if was_told else 0
        if (has_notice or exit_code is not None) and time.time() >= deadline:
            if exit_code is None:
                signal_group(pid, signal.SIGKILL)
            signal_each(descendants(os.getpid()), signal.SIGKILL)
        else:
            fence.lease_until_s = lease_until_s
        time.sleep(POLL_S)


if __name__ == "__main__":
    keep(Path(sys.argv[1]))
