"""Celery's filesystem broker, with each message appearing whole.

Kombu creates a message's file before it writes it, and its reader takes no lock, so a worker that polls at that
instant reads an empty file and dies.
"""

import tempfile
import time
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads

SLOW_POLL_S = 0.25
"""The pause between polls of every worker but the scheduling one, which polls fifty times a second."""


class Channel(filesystem.Channel):
    def _put(self, queue: str, payload: dict[str, Any], **kwargs: Any) -> None:  # type: ignore[override]
        prefix = f"{time.time_ns()}-"
        with tempfile.NamedTemporaryFile("w", dir=self.data_folder_out, prefix=prefix, delete=False) as draft:
            draft.write(dumps(payload))
        Path(draft.name).rename(f"{draft.name}.{queue}.msg")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            try:
                text = path.read_text()
                path.unlink()
                return loads(text)
            except (FileNotFoundError, ValueError):
                continue  # Another worker took it, or a power cut emptied it.
        if "scheduling" not in self._active_queues:
            time.sleep(SLOW_POLL_S)
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel
