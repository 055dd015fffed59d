"""Runs and watches one replica, whatever becomes of the launcher. It is copied to each host with `processes.py`.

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
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING or __package__:
    from launchers.processes import (
        Audience,
        audience,
        children,
        descendants,
        end,
        have_exited,
        processes,
        signal_each,
        tell,
    )
else:
    sys.path.append(str(Path(__file__).parent))
    from processes import Audience, audience, children, descendants, end, have_exited, processes, signal_each, tell

POLL_S = 0.05
LEAST_UID = 1000
_SET_CHILD_SUBREAPER = 36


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


def signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


class Fence(threading.Thread):
    """Pauses the job without a lease. It is a thread, since a cut-off host may hang in reading a file over NFS."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self.lease_until_s = self.read_lease()
        self.told = Audience([], [])
        """Those of a notice. Its wrappers stay paused when the lease is back."""

    def read_lease(self) -> float:
        """Without a file there is no limit: the last launcher has said goodbye."""
        return read(self._folder.parent.parent / "lease") or math.inf

    def run(self) -> None:
        while True:
            while uptime_s() < self.lease_until_s:
                time.sleep(POLL_S)
            paused_at_s = uptime_s()
            while uptime_s() >= self.lease_until_s:
                signal_each(descendants(os.getpid(), processes()), signal.SIGSTOP)
                time.sleep(POLL_S)
            with suppress(OSError), (self._folder / "log").open("a") as log:
                print(f"tranche: paused for {uptime_s() - paused_at_s:.0f} s, cut off from the launcher", file=log)
            signal_each(set(descendants(os.getpid(), processes())).difference(self.told.wrappers), signal.SIGCONT)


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
    spec["environment"] |= {"TRANCHE_CHECKPOINT_DIR": str(workdir), "TRANCHE_LINK_FILE": str(workdir / ".link")}
    started = {"at": time.time(), "workdir": str(workdir), "done_file": done_file, "keeper": os.getpid()}
    fence = Fence(folder)
    write(folder / "started", started)
    if not (pid := os.fork()):
        _become_the_job(spec, user, workdir, folder / "log")
    process = processes().get(pid)
    write(folder / "started", started | {"pid": pid, "began": process.began if process else ""})
    fence.start()
    exit_code, was_told = _wait(pid, folder, fence, Path(done_file))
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


def _wait(pid: int, folder: Path, fence: Fence, done_file: Path) -> tuple[int, bool]:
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
            fence.told = tell(_audience)
        if has_notice := leave_by is not None:
            deadline = leave_by if was_told else 0
        if (has_notice or exit_code is not None) and time.time() >= deadline:
            if exit_code is None:
                signal_group(pid, signal.SIGKILL)
            signal_each(descendants(os.getpid(), processes()), signal.SIGKILL)
        else:
            fence.lease_until_s = lease_until_s
            if fence.told.wrappers and uptime_s() < lease_until_s:
                _release_scripts(fence, done_file, may_stay=time.time() >= deadline)
        time.sleep(POLL_S)


def _audience() -> Audience:
    return audience(children(os.getpid(), table := processes()), table)


def _release_scripts(fence: Fence, done_file: Path, may_stay: bool) -> None:
    """They go on if the job has outlived a withdrawn notice, or if any of its replicas has said that it is done."""
    if may_stay or have_exited(fence.told):
        paused, fence.told = fence.told.wrappers, Audience([], [])
        if may_stay or any(done_file.parent.glob(f"{done_file.name.rpartition('-')[0]}-*")):
            signal_each(paused, signal.SIGCONT)
        else:
            end(paused)


if __name__ == "__main__":
    keep(Path(sys.argv[1]))
