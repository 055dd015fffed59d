"""A cluster that runs nothing. A job takes as long as the `sleep N` in its command, and ends with its `exit N`."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from launchers.driver import Driver
from launchers.emulated.record import EmulatedAttempt, EmulatorRecord
from launchers.inventory import Health, NodeReport
from launchers.protocol import Ability, Decision, Event, EventKind, Work

DEFAULT_WORK_S = 600
WORK_WITHOUT_GPUS_S = 30
DEFAULT_VACATE_S = 10
_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class EmulatedCluster(Driver):
    name = "emulated"
    withdraws_notices = True
    """There is nothing to call off: a job that has been signalled leaves, or else waits for the server's kill."""
    abilities = tuple(Ability)

    def __init__(
        self,
        read_nodes: Callable[[], Sequence[NodeReport]],
        record: EmulatorRecord,
        *,
        clock: Callable[[], float] = time.time,
        vacate_s: int = DEFAULT_VACATE_S,
    ) -> None:
        self._read_nodes, self._record, self._clock, self._vacate_s = read_nodes, record, clock, vacate_s
        self._nodes = {node.name: node for node in read_nodes()}
        self._stays = {stay.attempt: stay for stay in record.open_stays()}

    def now(self) -> datetime:
        return datetime.fromtimestamp(int(self._clock()), UTC)

    def inventory(self) -> list[NodeReport]:
        self._nodes = {node.name: node for node in self._read_nodes()}
        now_s = self._advance()
        for stay in self._live():
            if down := [name for name in stay.nodes if not self._is_up(name)]:
                self._end(stay, now_s, EventKind.LOST, message=f"Node {down[0]} is down.")
        return list(self._nodes.values())

    def running(self) -> list[int]:
        return list(self._stays)

    def start(self, decision: Decision) -> None:
        now_s, job = self._advance(), decision.job
        earlier = self._record.stays_of(job.id)
        if any(stay.attempt == decision.attempt for stay in earlier):
            return
        earlier += self._record.stays_of(job.folder_of) if job.folder_of else []
        done_s = sum(stay.checkpointed_s - stay.started_s for stay in earlier if stay.checkpointed_s is not None)
        work_s, exit_code = _script(job)
        stay = EmulatedAttempt(
            decision.attempt, job.id, decision.nodes, job.gpus_per_replica, now_s, max(1, work_s - done_s), exit_code
        )
        stay.role_gpus = dict(decision.gpus_by_node) if job.roles else None
        self._stays[stay.attempt] = stay
        if objection := self._objection(stay):
            self._end(stay, now_s, EventKind.REFUSED, message=objection)
        else:
            self._record.save([stay])

    def give_notice(self, decision: Decision) -> None:
        """A resumable job checkpoints and leaves. Any other works on until it is done or killed."""
        now_s, stay = self._advance(), self._stays.get(decision.attempt)
        if stay and stay.ended_s is None and stay.noticed_s is None:
            stay.noticed_s = now_s
            if decision.job.resumable:
                stay.checkpointed_s, stay.leaves_s = now_s, now_s + min(decision.notice_s, self._vacate_s)
            self._record.save([stay])

    def kill(self, attempt: int) -> None:
        now_s, stay = self._advance(), self._stays.get(attempt)
        if stay and stay.ended_s is None:
            self._end(stay, now_s, EventKind.ENDED, interrupted=True)

    def events(self) -> list[Event]:
        self._advance()
        return [event for stay in self._stays.values() for event in stay.unacknowledged_events()]

    def acknowledge(self, events: Sequence[Event]) -> None:
        counts = Counter(event.attempt for event in events)
        for attempt, count in counts.items():
            self._stays[attempt].acknowledged += count
        self._record.save(self._stays[attempt] for attempt in counts)
        for attempt in counts:
            if self._stays[attempt].is_closed:
                del self._stays[attempt]

    def _live(self) -> list[EmulatedAttempt]:
        return [stay for stay in self._stays.values() if stay.ended_s is None]

    def _advance(self) -> int:
        """End what has ended by now, as of the moment when it did."""
        now_s = int(self._clock())
        for stay in self._live():
            if stay.leaves_s is not None:
                if stay.leaves_s <= now_s:
                    self._end(stay, stay.leaves_s, EventKind.ENDED, interrupted=True)
            elif stay.started_s + stay.work_s <= now_s:
                self._end(stay, stay.started_s + stay.work_s, EventKind.FAILED if stay.exit_code else EventKind.ENDED)
        return now_s

    def _end(
        self, stay: EmulatedAttempt, at_s: int, kind: EventKind, *, interrupted: bool = False, message: str = ""
    ) -> None:
        stay.ended_s, stay.end, stay.interrupted, stay.message = at_s, kind, interrupted, message
        self._record.save([stay])

    def _is_up(self, name: str) -> bool:
        return name in self._nodes and self._nodes[name].health is not Health.DOWN

    def _objection(self, stay: EmulatedAttempt) -> str:
        held: Counter[str] = Counter()
        for each in self._live():
            held.update(each.gpus_by_node)
        for name in stay.nodes:
            if not self._is_up(name):
                return f"Node {name} is down."
            if held[name] + self._nodes[name].foreign_gpus > self._nodes[name].gpus:
                return f"Node {name} does not have enough free GPUs."
        return ""


def _script(job: Work) -> tuple[int, int]:
    """The seconds of work and the exit code that its command asks for, or that of the role that it ends with."""
    roles = job.roles_by_rank
    command = " ".join(next((role for role in roles if role.name == job.ends_with), roles[0]).command)
    sleep = re.search(r"\bsleep (\d{1,9}(?:\.\d+)?)([smhd]?)\b", command)
    code = re.search(r"\bexit (\d{1,3})\b", command)
    usual_s = job.min_runtime_s or (DEFAULT_WORK_S if job.gpus_per_replica else WORK_WITHOUT_GPUS_S)
    work_s = round(float(sleep[1]) * _UNITS_S[sleep[2]]) if sleep else usual_s
    return work_s, int(code[1]) if code else 0
