"""What a launcher has been told and has seen, on disk, so that it can be killed at any step.

A job's environment and its token are needed only to start it. They wait in a file of their own, which is deleted once
it has started, because SQLite leaves what is overwritten in its files.
"""

import hashlib
import json
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from formats.dcgm import GpuActivity
from launchers.driver import Driver
from launchers.protocol import MAX_LOG_CHARS, MAX_MESSAGE_CHARS, Decision, Event, EventKind, Use, moment

KEPT_S = 30 * 86_400
"""For so long an attempt that has ended is remembered, and so cannot be started again."""
SLOWEST_EXIT_S = 3600
"""How long after a withdrawn notice would have run out a resumable job may still be leaving because of its signal."""
SLOWEST_KILL_S = 10
_SCHEMA = """
    PRAGMA journal_mode=WAL;
    CREATE TABLE IF NOT EXISTS stays (attempt INTEGER PRIMARY KEY, closed_s INTEGER, stay TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS stays_by_close ON stays (closed_s);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


@dataclass(slots=True)
class Stay:
    """One attempt. Times are epoch seconds. Whoever changes it saves it."""

    decision: Decision
    handle: dict[str, Any] = field(default_factory=dict)
    """Whatever its driver needs to find it again."""
    started_s: int | None = None
    connect: str = ""
    native_id: str = ""
    leave_by_s: int | None = None
    """Set once it has been told to leave, by a notice or a kill."""
    checkpointed_s: int | None = None
    log: str = ""
    ended_s: int | None = None
    end: str = ""
    interrupted: bool = False
    exit_code: int | None = None
    message: str = ""
    acknowledged: dict[str, str] = field(default_factory=dict)
    """By kind of event, a mark of the last that the server has."""
    withdrawn_leave_by_s: int | None = None
    """When its last withdrawn notice would have run out."""
    is_requeued: bool = False
    unsuited_nodes: list[str] = field(default_factory=list)
    link: str = ""

    @property
    def attempt(self) -> int:
        return self.decision.attempt

    @property
    def is_pending(self) -> bool:
        return self.started_s is None and self.ended_s is None

    def withdraw_notice(self) -> bool:
        """Returns whether it may stay. It may not if it has not started, or its time to leave has come."""
        if self.started_s is None or self.ended_s is not None or (self.leave_by_s or 0) <= time.time():
            return False
        self.withdrawn_leave_by_s, self.leave_by_s = self.leave_by_s, None
        return True

    def may_leave_for_withdrawn_notice(self, at_s: float) -> bool:
        """Whether an exit at this moment is put down to that notice's signal, if the job got it.

        No exit code tells that from a job that is done. In doubt, one that can resume is better queued again.
        """
        if self.withdrawn_leave_by_s is None:
            return False
        return at_s <= self.withdrawn_leave_by_s + (SLOWEST_EXIT_S if self.decision.job.resumable else SLOWEST_KILL_S)

    def reinstate_notice(self) -> None:
        self.leave_by_s = self.leave_by_s or self.withdrawn_leave_by_s

    def unacknowledged(self) -> list[Event]:
        started_at = None if self.started_s is None else moment(self.started_s)
        events = []
        if started_at:
            started = Event(self.attempt, EventKind.STARTED, started_at, connect=self.connect, native_id=self.native_id)
            events.append(started)
            if self.checkpointed_s is not None:
                events.append(Event(self.attempt, EventKind.CHECKPOINTED, moment(self.checkpointed_s), started_at))
            if (self.log or self.link) and self.ended_s is None:
                logged = Event(self.attempt, EventKind.LOGGED, started_at, started_at, log=self.log, link=self.link)
                events.append(logged)
        if self.ended_s is not None:
            how = self.interrupted, self.exit_code, self.message, self.log
            end = Event(self.attempt, EventKind(self.end), moment(self.ended_s), started_at, *how)
            events.append(
                replace(end, is_requeued=self.is_requeued, unsuited_nodes=self.unsuited_nodes, link=self.link)
            )
        return [event for event in events if self.acknowledged.get(event.kind) != _mark(event)]


class Journal:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        self._secrets = path.with_name(f"{path.name}-secrets")
        self._secrets.mkdir(mode=0o700, exist_ok=True)
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        with self._database:
            self._database.execute("DELETE FROM stays WHERE closed_s < ?", [time.time() - KEPT_S])
        rows = self._database.execute("SELECT stay FROM stays WHERE closed_s IS NULL")
        self.stays = {stay.attempt: self._with_secrets(stay) for stay in (_stay(json.loads(text)) for (text,) in rows)}
        """Those whose end has not been acknowledged."""
        # Written afresh, it is rid of the secrets that 0.1.0 kept in it.
        self.save(*self.stays.values())
        self._database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        for file in self._secrets.iterdir():
            if not (file.name.isdigit() and int(file.name) in self.stays and self.stays[int(file.name)].is_pending):
                file.unlink()

    def live(self) -> list[Stay]:
        return [stay for stay in self.stays.values() if stay.ended_s is None]

    def begin(self, decision: Decision) -> Stay | None:
        """Record a start before acting on it. None if this attempt has been begun before."""
        if self._database.execute("SELECT 1 FROM stays WHERE attempt = ?", [decision.attempt]).fetchone():
            return None
        self.save(stay := Stay(decision))
        self.stays[stay.attempt] = stay
        return stay

    def finish(
        self, stay: Stay, kind: EventKind, *, at_s: float | None = None, exit_code: int | None = None, message: str = ""
    ) -> None:
        """It has left all its nodes. If it was told to leave it counts as interrupted, unless the driver says not."""
        if stay.ended_s is None:
            was_told = stay.leave_by_s is not None and kind is not EventKind.LOST
            if stay.started_s is None and kind not in (EventKind.LOST, EventKind.DEFERRED):
                kind = EventKind.REFUSED
            stay.ended_s = max(int(time.time() if at_s is None else at_s), stay.started_s or 0)
            stay.end, stay.interrupted, stay.exit_code = kind, was_told, exit_code
            stay.message = message.replace("\0", "")[:MAX_MESSAGE_CHARS]
            self.save(stay)

    def remember(self, stay: Stay, **steps: object) -> None:
        """Add to its handle."""
        stay.handle |= steps
        self.save(stay)

    def save(self, *stays: Stay) -> None:
        rows = []
        for stay in stays:
            stay.log = stay.log.replace("\0", "")[-MAX_LOG_CHARS:]
            is_closed = stay.end in stay.acknowledged
            plain = asdict(replace(stay, decision=_given(stay.decision, {}, "")))
            rows.append((stay.attempt, stay.ended_s if is_closed else None, "" if is_closed else json.dumps(plain)))
            if stay.is_pending:
                self._keep_secrets(stay.decision)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO stays VALUES (?, ?, ?)", rows)
        for stay in stays:
            if not stay.is_pending:
                (self._secrets / str(stay.attempt)).unlink(missing_ok=True)

    def _keep_secrets(self, decision: Decision) -> None:
        """They are on disk before the start is, so that no restart finds a job without them."""
        if not (file := self._secrets / str(decision.attempt)).exists():
            with tempfile.NamedTemporaryFile("w", dir=self._secrets, delete=False) as draft:
                json.dump([decision.job.environment, decision.attempt_token], draft)
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(file)

    def _with_secrets(self, stay: Stay) -> Stay:
        with suppress(FileNotFoundError):
            stay.decision = _given(stay.decision, *json.loads((self._secrets / str(stay.attempt)).read_text()))
        return stay

    def acknowledge(self, events: Sequence[Event]) -> None:
        for event in events:
            self.stays[event.attempt].acknowledged[event.kind] = _mark(event)
        stays = {event.attempt: self.stays[event.attempt] for event in events}
        self.save(*stays.values())
        for stay in stays.values():
            if stay.end in stay.acknowledged:
                del self.stays[stay.attempt]

    def recall(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def note(self, name: str, value: Any) -> None:
        """Keep anything that JSON can hold."""
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value, default=str)])


class JournalledDriver(Driver):
    """A driver that reports events by changing the `Stay` records in its journal."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._uses = {use.key: use for use in map(Use.from_json, journal.recall("uses", []))}

    def running(self) -> list[int]:
        return list(self.journal.stays)

    def events(self) -> list[Event]:
        return [event for stay in self.journal.stays.values() for event in stay.unacknowledged()]

    def acknowledge(self, events: Sequence[Event]) -> None:
        self.journal.acknowledge(events)

    def see_uses(self, seen: Iterable[Use]) -> None:
        """Take a whole listing of outside work. What has vanished from it ended when it was last seen."""
        gone = {key: replace(use, has_ended=True) for key, use in self._uses.items()}
        uses, known = gone | {use.key: use for use in seen}, {(key, use.has_ended) for key, use in self._uses.items()}
        self._uses = uses
        if {(key, use.has_ended) for key, use in uses.items()} != known:
            self._save_uses()

    def uses(self) -> list[Use]:
        return list(self._uses.values())

    def acknowledge_uses(self, uses: Sequence[Use]) -> None:
        for use in uses:
            if use.has_ended:
                self._uses.pop(use.key, None)
        self._save_uses()

    def holds(self, stay: Stay, node: str, gpu: GpuActivity) -> bool:
        """Whether it is known that a stay holds this GPU of one of its nodes."""
        return False

    def _save_uses(self) -> None:
        self.journal.note("uses", [asdict(use) for use in self._uses.values()])


def _given(decision: Decision, environment: dict[str, str], attempt_token: str) -> Decision:
    return replace(decision, job=replace(decision.job, environment=environment), attempt_token=attempt_token)


def _mark(event: Event) -> str:
    return hashlib.sha1(f"{event.at}{event.log}{event.connect}{event.link}".encode(errors="replace")).hexdigest()[:16]


def _stay(data: dict[str, Any]) -> Stay:
    parsed: dict[str, Any] = {"decision": Decision.from_json(data["decision"])}
    return Stay(**data | parsed)
