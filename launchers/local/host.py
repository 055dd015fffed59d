"""The connection to one host's agent. Each has its own thread, so a host that hangs delays no other.

Two attempts of a job must never run at once, so each message renews the host's lease, and without one the host pauses
its jobs. A lease ends well before its host counts as lost. When the launcher ends, however abruptly, a goodbye lifts
the lease, and the jobs go on. So a launcher cannot give up a host on which it has not yet set a lease itself.
"""

import json
import os
import select
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launchers.defaults import NODE_LOST_AFTER_S
from launchers.local.agent import GOODBYE

SYNC_EVERY_S = 0.1
IDLE_SYNC_EVERY_S = 1
LOGS_EVERY_S = 3
ANSWER_WITHIN_S = 50
RECONNECT_AFTER_S = 2
LEASE_SHARE = 0.75
"""Of the silence after which a host is lost. The rest is the host's time to pause its jobs."""

# A service manager signals all of the launcher's processes at once, and these must live to deliver the goodbye.
_IGNORING_SIGTERM = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
_SAY_GOODBYE = ["sh", "-c", f"read -r never; echo {GOODBYE}"]

# Reads the agent's files from the first line of its input, puts them into its folder, and becomes the agent.
_INSTALL = """
import json, os, sys
home = os.path.expanduser(sys.argv[1]); os.makedirs(home, 0o700, True)
for name, text in json.loads(sys.stdin.readline()).items():
    open(os.path.join(home, 'draft'), 'w').write(text)
    os.replace(os.path.join(home, 'draft'), os.path.join(home, name))
print('{}', flush=True)
os.execv(sys.executable, [sys.executable, '-E', '-S', '-B', os.path.join(home, 'agent.py'), sys.argv[2]])
"""


@dataclass(frozen=True)
class AgentReply:
    """What the agent said, and how far its clock is behind ours."""

    said: dict[str, Any]
    offset_s: float


class HostConnection:
    def __init__(
        self,
        name: str,
        home: str,
        gpus: int | None,
        remote_shell: Sequence[str] = (),
        lost_after_s: float = NODE_LOST_AFTER_S,
    ) -> None:
        """Without a remote shell it is this machine. Without a count of GPUs, nvidia-smi is asked."""
        self.name, self.gpus, self.lost_after_s = name, gpus, lost_after_s
        self._command = python_on(name, remote_shell, _INSTALL, home, "nvidia-smi" if gpus is None else "none")
        self.answer: AgentReply | None = None
        self.trouble = ""
        self.heard_s = time.time()
        self.has_lease = False
        self._heard_tick_s = time.monotonic()
        self._is_given_up = False
        self._lock = threading.Lock()
        self._wishes: dict[str, dict[str, Any]] = {}
        self._woken = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._keep_in_touch, daemon=True)

    @property
    def is_silent(self) -> bool:
        return bool(self.trouble) and time.monotonic() - self._heard_tick_s > self.lost_after_s

    def give_up_if_lost(self) -> bool:
        """Whether its jobs are sure to have stopped. They then stay so until the next `wish`, even if it answers."""
        with self._lock:
            self._is_given_up = self.has_lease and self.is_silent
            return self._is_given_up

    def wish(self, wishes: dict[str, dict[str, Any]]) -> None:
        """Set the replicas that the host should run. The agent kills all others, so nothing is sent before this."""
        with self._lock:
            is_new, self._wishes, self._is_given_up = wishes != self._wishes, wishes, False
        if is_new:
            self._woken.set()
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """End the agent. The replicas go on."""
        self._is_closed = True
        self._woken.set()
        self._thread.join()

    def _keep_in_touch(self) -> None:
        here = Path(__file__).parent
        files = {
            file.name: file.read_text()
            for file in (here.parent / "processes.py", here / "keeper.py", here / "agent.py")
        }
        while not self._is_closed:
            try:
                with ExitStack() as processes:
                    agent = _spawn(processes, self._command, stdout=subprocess.PIPE)
                    _exchange(agent, files)
                    # It speaks when its input closes, which happens even if the launcher is killed.
                    goodbye = _spawn(processes, _SAY_GOODBYE, stdout=agent.stdin)
                    self._converse(agent)
                    goodbye.communicate()
                    with suppress(subprocess.TimeoutExpired):
                        agent.communicate(timeout=ANSWER_WITHIN_S)
            except (OSError, ValueError) as error:
                self.trouble = f"its agent cannot be reached: {error}"
                time.sleep(RECONNECT_AFTER_S)

    def _converse(self, agent: "subprocess.Popen[bytes]") -> None:
        logs_due, lease_until_s = 0.0, None
        logs: dict[str, str] = {}
        while not self._is_closed:
            self._woken.clear()
            with self._lock:
                wishes, lease_until_s = self._wishes, None if self._is_given_up else lease_until_s
            now, replicas = time.time(), {}
            for name, wish in wishes.items():
                replicas[name] = {"spec": wish["spec"]} if "spec" in wish else {}
                replicas[name] |= {"leave_in_s": wish["leave_by_s"] - now} if "leave_by_s" in wish else {}
            if with_logs := now >= logs_due:
                logs_due = now + LOGS_EVERY_S
            said = _exchange(agent, {"replicas": replicas, "logs": with_logs, "lease_until_s": lease_until_s})
            # Hosts send logs at different moments, and a gang's log needs them all, so the last ones stand.
            for name in logs.keys() & said["replicas"].keys():
                said["replicas"][name].setdefault("log", logs[name])
            logs = {name: each["log"] for name, each in said["replicas"].items() if "log" in each}
            # A smaller difference cannot be told from the time that the answer took.
            offset_s = time.time() - said["now"]
            with self._lock:
                self.has_lease |= lease_until_s is not None
                self.answer = AgentReply(said, offset_s if abs(offset_s) > 2 else 0)
                self.heard_s, self._heard_tick_s, self.trouble = time.time(), time.monotonic(), ""
            lease_until_s = self._lease_from(said["uptime_s"])
            if self.has_lease:
                self._woken.wait(SYNC_EVERY_S if replicas else IDLE_SYNC_EVERY_S)

    def _lease_from(self, uptime_s: float) -> float:
        """By the host's clock in its last answer, so a message that is late, or gets no answer, extends nothing.

        It is rounded down, so that the host seldom has to write it.
        """
        lease_s = self.lost_after_s * LEASE_SHARE
        return uptime_s // (lease_s / 10) * (lease_s / 10) + lease_s


def python_on(host: str, remote_shell: Sequence[str], code: str, *arguments: str) -> list[str]:
    if remote_shell:
        return [*remote_shell, host, shlex.join(["python3", "-c", code, *arguments])]
    return [sys.executable, "-I", "-S", "-c", code, *arguments]


def environment_without_token() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("TRANCHE_")}


def _spawn(stack: ExitStack, command: Sequence[str], stdout: Any) -> "subprocess.Popen[bytes]":
    """It is killed when the stack closes, before its input is closed."""
    options: dict[str, Any] = {"env": environment_without_token(), "start_new_session": True, "stdout": stdout}
    process = stack.enter_context(subprocess.Popen([*_IGNORING_SIGTERM, *command], stdin=subprocess.PIPE, **options))
    stack.callback(process.kill)
    return process


def _exchange(agent: "subprocess.Popen[bytes]", message: object) -> Any:
    assert agent.stdin
    assert agent.stdout
    agent.stdin.write(json.dumps(message).encode() + b"\n")
    agent.stdin.flush()
    answer = b""
    # A login script may print something first.
    while not (answer.endswith(b"}\n") and answer.splitlines()[-1].startswith(b"{")):
        if not select.select([agent.stdout], [], [], ANSWER_WITHIN_S)[0]:
            raise TimeoutError("it does not answer")
        if not (more := os.read(agent.stdout.fileno(), 2**20)):
            raise ConnectionError("the connection has closed")
        answer += more
    return json.loads(answer.splitlines()[-1])
