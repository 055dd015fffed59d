"""Getting a token from a kubeconfig's `exec` plugin, by which people sign in to managed clusters."""

import json
import os
import subprocess
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from launchers.driver import ClusterError

TIMEOUT_S = 60
KEPT_S = 300
RENEWED_BEFORE_S = 30


class CredentialPlugin:
    def __init__(self, settings: Any, folder: Path) -> None:
        command = settings["command"]
        self._command = [str(folder / command) if "/" in command else command, *(settings.get("args") or ())]
        asked = {"apiVersion": settings["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": False}}
        self._variables = {each["name"]: each["value"] for each in settings.get("env") or ()}
        self._variables["KUBERNETES_EXEC_INFO"] = json.dumps(asked)
        self._lock, self._token, self._until_s = threading.Lock(), "", 0.0

    def token(self) -> str:
        with self._lock:
            if time.time() >= self._until_s:
                self._token, self._until_s = self._ask()
            return self._token

    def _ask(self) -> tuple[str, float]:
        plugin = f"The kubeconfig's plugin {self._command[0]}"
        try:
            variables = os.environ | self._variables
            done = subprocess.run(self._command, env=variables, input=b"", capture_output=True, timeout=TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            why = error.strerror if isinstance(error, OSError) else f"it has not answered in {TIMEOUT_S} s"
            raise ClusterError(f"{plugin} cannot be run: {why}.") from None
        if done.returncode:
            raise ClusterError(f"{plugin} has failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
        try:
            status, until_s = json.loads(done.stdout)["status"], time.time() + KEPT_S
            if expiry := status.get("expirationTimestamp"):
                until_s = min(until_s, datetime.fromisoformat(expiry).timestamp() - RENEWED_BEFORE_S)
            return str(status["token"]), until_s
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ClusterError(f"{plugin} has given no token.") from None
