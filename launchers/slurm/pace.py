"""When to list Slurm's jobs. A listing holds slurmctld's lock on all of them, so it is made only for a reason."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from launchers.slurm import commands

POLLS_IN_A_ROUND = 15
"""Once in so many polls all is listed, whether or not there is a sign of change."""
SOON_S = 0.2
BUSY_SHARE = 0.05
"""Of the time, in the long run, that listings may take."""
BURST_S = 0.5
_COUNT = re.compile(r"(?m)^Jobs (?:submitted|started|completed|canceled|failed): +\d+")


class Pace:
    """The signs of change are the file that the submit plugin writes, and the counts of `sdiag`, which are cheap."""

    def __init__(self, poll_s: float, wake_file: Path | None) -> None:
        self._poll_s, self._wake_file = poll_s, wake_file
        self.round_s = POLLS_IN_A_ROUND * poll_s
        self._due = self._poll_due = self._rested_at = 0.0
        self._woken_ns, self._counts = 0, list[str]()

    def make_wake_file(self, slurm_uid: int) -> None:
        """On another host than slurmctld's, or without root, the polls do alone."""
        with suppress(OSError):
            if self._wake_file:
                self._wake_file.touch(mode=0o644, exist_ok=False)
                os.chown(self._wake_file, slurm_uid, -1)

    def is_due(self) -> bool:
        now = time.monotonic()
        if now < self._rested_at:
            return False
        if self._is_woken() or (now >= self._poll_due and self._have_counts_changed()):
            self._due = now
        return now >= self._due

    def note_listing(self, began: float) -> None:
        now = time.monotonic()
        rested_at = max(self._rested_at, began - BURST_S / BUSY_SHARE) + (now - began) / BUSY_SHARE
        self._due, self._rested_at = now + self.round_s, min(rested_at, now + self.round_s)

    def look_within(self, seconds: float = SOON_S) -> None:
        self._due = min(self._due, time.monotonic() + seconds)

    def _is_woken(self) -> bool:
        before = self._woken_ns
        with suppress(OSError):
            self._woken_ns = self._wake_file.stat().st_mtime_ns if self._wake_file else 0
        return self._woken_ns != before

    def _have_counts_changed(self) -> bool:
        before = self._counts
        # Slurm may show them only to operators, which an observer need not be.
        with suppress(commands.SlurmRefusal):
            self._counts = _COUNT.findall(commands.run("sdiag"))
        self._poll_due = time.monotonic() + self._poll_s
        return self._counts != before
