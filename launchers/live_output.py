"""Keeping the output of running attempts up to date, on clusters where that takes a call for each."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from launchers.journal import Journal, Stay

READ_EVERY_S = 5
"""For one attempt. Many take their turns, so each is read less often."""
PAUSE_S = 0.2

Read = Callable[[], str]
"""It returns the end of the output, or nothing if that cannot be had."""


class LiveOutput:
    """It follows only jobs that were submitted to Tranche, and reads in a thread, since a node may not answer."""

    def __init__(self, journal: Journal, reader_of: Callable[[Stay], Read]) -> None:
        self._journal, self._reader_of = journal, reader_of
        self._thread = ThreadPoolExecutor(1)
        self._reading: tuple[Stay, str, Future[str]] | None = None
        """With the output that it had then. What its driver has stored since is newer."""
        self._due_s: dict[int, float] = {}
        self._next_s = 0.0

    def look(self) -> None:
        if self._reading and self._reading[2].done():
            (stay, old, read), self._reading = self._reading, None
            if stay.ended_s is None and stay.log == old and (log := read.result()) not in ("", old):
                stay.log = log
                self._journal.save(stay)
        if not self._reading and (now_s := time.monotonic()) >= self._next_s:
            self._next_s = now_s + PAUSE_S
            self._read_next(now_s)

    def _read_next(self, now_s: float) -> None:
        running = {each.attempt: each for each in self._journal.live() if is_followed(each)}
        self._due_s = {attempt: self._due_s.get(attempt, now_s) for attempt in running}
        if running and self._due_s[attempt := min(running, key=self._due_s.__getitem__)] <= now_s:
            self._due_s[attempt] = now_s + READ_EVERY_S
            stay = running[attempt]
            self._reading = stay, stay.log, self._thread.submit(self._reader_of(stay))


def is_followed(stay: Stay) -> bool:
    return stay.started_s is not None and not (stay.decision.job.key or stay.decision.job.only_holds)
