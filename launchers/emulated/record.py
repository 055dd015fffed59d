"""The emulated cluster's own record of what ran. It outlives the launcher, as real jobs would."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from launchers.protocol import Event, EventKind, moment


@dataclass
class EmulatedAttempt:
    """One attempt. Times are epoch seconds."""

    attempt: int
    job: int
    nodes: list[str]
    gpus_per_replica: int
    started_s: int
    work_s: int
    """What was left to do when it started."""
    exit_code: int = 0
    checkpointed_s: int | None = None
    noticed_s: int | None = None
    leaves_s: int | None = None
    ended_s: int | None = None
    end: str = ""
    interrupted: bool = False
    message: str = ""
    acknowledged: int = 0
    """How many of its events the server has."""
    role_gpus: dict[str, int] | None = None
    """By node, if its replicas differ."""

    @property
    def gpus_by_node(self) -> dict[str, int]:
        return self.role_gpus or {node: count * self.gpus_per_replica for node, count in Counter(self.nodes).items()}

    @property
    def gpu_seconds(self) -> int:
        return sum(self.gpus_by_node.values()) * ((self.ended_s or self.started_s) - self.started_s)

    @property
    def is_closed(self) -> bool:
        return self.ended_s is not None and not self.unacknowledged_events()

    def unacknowledged_events(self) -> list[Event]:
        started_at = None if self.end == EventKind.REFUSED else moment(self.started_s)
        events = [Event(self.attempt, EventKind.STARTED, started_at)] if started_at else []
        if self.checkpointed_s is not None:
            events.append(Event(self.attempt, EventKind.CHECKPOINTED, moment(self.checkpointed_s), started_at))
        if self.ended_s is not None:
            kind, at = EventKind(self.end), moment(self.ended_s)
            has_exited = kind in (EventKind.ENDED, EventKind.FAILED) and not self.interrupted
            exit_code = self.exit_code if has_exited else None
            events.append(Event(self.attempt, kind, at, started_at, self.interrupted, exit_code, self.message))
        return events[self.acknowledged :]


class EmulatorRecord:
    def __init__(self, path: Path | str) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(
            """
            PRAGMA journal_mode=WAL;
            PRAGMA synchronous=NORMAL;
            CREATE TABLE IF NOT EXISTS stays (attempt INTEGER PRIMARY KEY, job INTEGER, is_closed INTEGER, data TEXT);
            CREATE INDEX IF NOT EXISTS stays_by_job ON stays (job);
            """
        )

    @classmethod
    def for_token(cls, folder: Path, token: str) -> "EmulatorRecord":
        """Named after the token, because another installation would use the same attempt numbers."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / f"{hashlib.sha256(token.encode()).hexdigest()[:16]}.sqlite3"
        path.touch(0o600)
        for each in folder.glob(f"{path.name}*"):
            each.chmod(0o600)
        return cls(path)

    def save(self, stays: Iterable[EmulatedAttempt]) -> None:
        rows = [(stay.attempt, stay.job, stay.is_closed, json.dumps(asdict(stay))) for stay in stays]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO stays VALUES (?, ?, ?, ?)", rows)

    def stays(self) -> list[EmulatedAttempt]:
        return self._read("SELECT data FROM stays ORDER BY attempt")

    def open_stays(self) -> list[EmulatedAttempt]:
        return self._read("SELECT data FROM stays WHERE NOT is_closed")

    def stays_of(self, job: int) -> list[EmulatedAttempt]:
        return self._read("SELECT data FROM stays WHERE job = ?", job)

    def close(self) -> None:
        self._db.close()

    def _read(self, query: str, *arguments: int) -> list[EmulatedAttempt]:
        return [EmulatedAttempt(**json.loads(data)) for (data,) in self._db.execute(query, arguments)]
