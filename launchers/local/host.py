"""The connection to one host's agent. Each has its own thread, so a host that hangs delays no other."""

import json
import os
import select
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SYNC_EVERY_S = 0.1
IDLE_SYNC_EVERY_S = 1
LOGS_EVERY_S = 3
ANSWER_WITHIN_S = 50
RECONNECT_AFTER_S = 2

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
    def __init__(self, name: str, home: str, gpus: int | None, remote_shell: Sequence[str] = ()) -> None:
        """Without a remote shell it is this machine. Without a count of GPUs, nvidia-smi is asked."""
        self.name, self.gpus = name, gpus
        arguments = ["-c", _INSTALL, home, "nvidia-smi" if gpus is None else "none"]
        remote = [*remote_shell, name, shlex.join(["python3", *arguments])]
        self._command = remote if remote_shell else [sys.executable, "-I", "-S", *arguments]
        self.answer: AgentReply | None = None
        self.trouble = ""
        self.heard_s = time.time()
        self._wishes: dict[str, dict[str, Any]] = {}
        self._woken = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._keep_in_touch, daemon=True)

    def wish(self, wishes: dict[str, dict[str, Any]]) -> None:
        """Set the replicas that the host should run. The agent kills all others, so nothing is sent before this."""
        if wishes != self._wishes:
            self._wishes = wishes
            self._woken.set()
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """End the agent. The replicas go on."""
        self._is_closed = True
        self._woken.set()
        self._thread.join()

    def _keep_in_touch(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRANCHE_")}
        files = {name: Path(__file__).with_name(name).read_text() for name in ("agent.py", "keeper.py")}
        while not self._is_closed:
            pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
            try:
                with subprocess.Popen(self._command, env=environment, start_new_session=True, **pipes) as agent:
                    try:
                        _exchange(agent, files)
                        self._converse(agent)
                    finally:
                        agent.kill()
                        with suppress(OSError):
                            agent.communicate()
            except (OSError, ValueError) as error:
                self.trouble = f"its agent cannot be reached: {error}"
                time.sleep(RECONNECT_AFTER_S)

    def _converse(self, agent: "subprocess.Popen[bytes]") -> None:
        logs_due = 0.0
        logs: dict[str, str] = {}
        while not self._is_closed:
            self._woken.clear()
            now, replicas = time.time(), {}
            for name, wish in self._wishes.items():
                replicas[name] = {"spec": wish["spec"]} if "spec" in wish else {}
                replicas[name] |= {"leave_in_s": wish["leave_by_s"] - now} if "leave_by_s" in wish else {}
            if with_logs := now >= logs_due:
                logs_due = now + LOGS_EVERY_S
            said = _exchange(agent, {"replicas": replicas, "logs": with_logs})
            # Hosts send logs at different moments, and a gang's log needs them all, so the last ones stand.
            for name in logs.keys() & said["replicas"].keys():
                said["replicas"][name].setdefault("log", logs[name])
            logs = {name: each["log"] for name, each in said["replicas"].items() if "log" in each}
            # A smaller difference cannot be told from the time that the answer took.
            offset_s = time.time() - said["now"]
            self.answer = AgentReply(said, offset_s if abs(offset_s) > 2 else 0)
            self.heard_s, self.trouble = time.time(), ""
            self._woken.wait(SYNC_EVERY_S if replicas else IDLE_SYNC_EVERY_S)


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
