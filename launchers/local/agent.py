"""The launcher's agent on one host. It is copied there with the keeper, and needs nothing but Python 3.9.

Each line that it reads says which replicas should be there, and each that it writes how they and the GPUs are.
All that it knows is on disk, so it can be ended at any time. It keeps the host's lease there for the keepers.
"""

from __future__ import annotations

import csv
import fcntl
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from launchers import processes
    from launchers.local import keeper
else:
    import keeper
    import processes

GOODBYE = "goodbye"
LOG_TAIL_BYTES = 16_384
LOGS_KEPT_S = 30 * 86_400
READ_GPUS_EVERY_S = 5
_GPU_FIELDS = "index,uuid,name,utilization.gpu,ecc.errors.uncorrected.volatile.total"


class Agent:
    def __init__(self, home: Path, reads_gpus: bool) -> None:
        self.live, self.done, self.lease, self.newest = home / "live", home / "done", home / "lease", home / "agent"
        keeper.write(self.newest, os.getpid())
        for folder in (self.live, self.done):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.keepers: list[subprocess.Popen[bytes]] = []
        self.gpus: dict[str, Any] = _read_gpus() if reads_gpus else {}
        if reads_gpus:
            threading.Thread(target=self._follow_gpus, daemon=True).start()

    def serve(self) -> None:
        for line in sys.stdin:
            # What was held up on an old connection must not undo what has been said on a new one.
            if keeper.read(self.newest) != os.getpid():
                return
            if line.rstrip().endswith(GOODBYE):
                self._lift_lease()
                return
            answer = json.dumps(self.sync(json.loads(line)))
            # A goodbye may follow the last line of a launcher that has been killed.
            with suppress(BrokenPipeError), open(sys.stdout.fileno(), "w", closefd=False) as output:
                print(answer, file=output)

    def _lift_lease(self) -> None:
        """Jobs go on without a launcher. Once the lease has run out it is too late: they may run elsewhere by now."""
        if (keeper.read(self.lease) or 0) > keeper.uptime_s():
            self.lease.unlink()

    def sync(self, order: dict[str, Any]) -> dict[str, Any]:
        self.keepers = [each for each in self.keepers if each.poll() is None]
        replicas = {name: self._tend(self.live / name, wish, order["logs"]) for name, wish in order["replicas"].items()}
        for folder in self.live.iterdir():
            # The launcher has given these up, or has all that it needs of them.
            if folder.name not in replicas and "ended" in self._tend(folder, {"leave_in_s": 0}, with_log=False):
                self._put_away(folder)
        if order["lease_until_s"] not in (None, keeper.read(self.lease)):
            keeper.write(self.lease, order["lease_until_s"])
        clocks = {"now": time.time(), "uptime_s": keeper.uptime_s()}
        memory_mib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
        return {**clocks, "replicas": replicas, "cpus": os.cpu_count(), "memory_mib": memory_mib, **self.gpus}

    def _tend(self, folder: Path, wish: dict[str, Any], with_log: bool) -> dict[str, Any]:
        folder.mkdir(exist_ok=True)
        if "leave_in_s" in wish:
            deadline, old = time.time() + wish["leave_in_s"], keeper.read(folder / "leave")
            if old is None or abs(deadline - old) > 1 or (wish["leave_in_s"] <= 0 and old > time.time()):
                keeper.write(folder / "leave", deadline)
        else:
            (folder / "leave").unlink(missing_ok=True)
        with (folder / "lock").open("w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._without_keeper(folder, wish, lock.fileno())
        state = {name: value for name in ("started", "ended") if (value := keeper.read(folder / name))}
        if "started" in state:
            with suppress(OSError):
                state["checkpointed_at"] = (Path(state["started"]["workdir"]) / ".checkpointed").lstat().st_mtime
            with suppress(OSError):
                state["link"] = os.readlink(Path(state["started"]["workdir"]) / ".link")  # noqa: PTH115
            state["is_done"] = os.path.lexists(state["started"].get("done_file", ""))
            if with_log or "ended" in state:
                state["log"] = _tail(folder / "log")
        return state

    def _without_keeper(self, folder: Path, wish: dict[str, Any], lock: int) -> None:
        if (folder / "ended").exists():
            return
        if started := keeper.read(folder / "started"):
            if (first := processes.processes().get(started.get("pid"))) and first.began == started["began"]:
                keeper.signal_group(started["pid"], signal.SIGKILL)
            if strays := _processes_of(started):
                processes.signal_each(strays, signal.SIGKILL)
            else:
                loss = "Its host restarted, or its keeper was killed."
                keeper.write(folder / "ended", {"at": time.time(), "loss": loss})
        elif (folder / "leave").exists() or "spec" not in wish:
            keeper.write(folder / "ended", {"at": time.time(), "refusal": "It was told to leave before it started."})
        else:
            keeper.write(folder / "spec", wish["spec"])
            command = [sys.executable, "-I", "-S", str(keeper.__file__), str(folder)]
            quiet: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
            self.keepers.append(subprocess.Popen(command, pass_fds=[lock], start_new_session=True, **quiet))

    def _put_away(self, folder: Path) -> None:
        shutil.rmtree(self.done / folder.name, ignore_errors=True)
        folder.rename(self.done / folder.name)
        for old in self.done.iterdir():
            if old.stat().st_mtime < time.time() - LOGS_KEPT_S:
                shutil.rmtree(old, ignore_errors=True)

    def _follow_gpus(self) -> None:
        while True:
            time.sleep(READ_GPUS_EVERY_S)
            self.gpus = _read_gpus()


def _processes_of(started: dict[str, Any]) -> list[int]:
    """A replica's processes, also outside its process group, found by a variable that no other replica has."""
    own = "TRANCHE_DONE_FILE", started.get("done_file")
    return [pid for pid in processes.processes() if own in processes.environment(pid).items()]


def _read_gpus() -> dict[str, Any]:
    try:
        gpus, programs = _nvidia_smi(f"--query-gpu={_GPU_FIELDS}"), _nvidia_smi("--query-compute-apps=gpu_uuid,pid")
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stdout", None)
        cause = said.strip()[:300] if isinstance(said, str) and said else error
        return {"gpu_error": f"nvidia-smi has failed: {cause}"}
    users = {}
    for uuid, pid in (row for row in programs if len(row) == 2):
        users[uuid] = ""
        with suppress(OSError, KeyError):
            users[uuid] = pwd.getpwuid(Path("/proc", pid).stat().st_uid).pw_name
    whole = [row for row in gpus if len(row) == _GPU_FIELDS.count(",") + 1]
    return {"gpus": whole, "users": users, "read_at": time.time()}


def _nvidia_smi(query: str) -> list[list[str]]:
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True, stdin=subprocess.DEVNULL)
    return list(csv.reader(said.stdout.splitlines(), skipinitialspace=True))


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
            return file.read(LOG_TAIL_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return ""


if __name__ == "__main__":
    # The connection ignores it, and jobs must not inherit that.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Agent(Path(__file__).parent, reads_gpus=sys.argv[1] == "nvidia-smi").serve()
