"""Backing off from nodes that flap, and running the repair hook."""

import logging
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from launchers.inventory import Health, NodeReport
from launchers.journal import Journal

FIRST_PROBATION_S = 60
LONGEST_PROBATION_S = 3600
FORGIVEN_AFTER_S = 6 * 3600
HOOK_AGAIN_S = 600

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Record:
    relapses: int = 0
    unwell_at: float = 0
    is_unwell: bool = False


class FlapBackoff:
    """A node that fails again soon after it came back must stay well for a while, and each time for twice as long."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def steadied(self, nodes: Sequence[NodeReport], now: float) -> list[NodeReport]:
        return [self._steadied(node, now) for node in nodes]

    def _steadied(self, node: NodeReport, now: float) -> NodeReport:
        record = self._records.get(node.name)
        if record and now - record.unwell_at > FORGIVEN_AFTER_S and not record.is_unwell:
            del self._records[node.name]
            record = None
        if node.health is not Health.HEALTHY:
            if record is None:
                record = self._records[node.name] = _Record()
            elif not record.is_unwell:
                record.relapses += 1
            record.is_unwell, record.unwell_at = True, now
        elif record:
            record.is_unwell = False
            wait_s = min(FIRST_PROBATION_S * 2 ** min(record.relapses - 1, 10), LONGEST_PROBATION_S)
            if record.relapses and now < record.unwell_at + wait_s:
                reason = f"it has failed {record.relapses + 1} times, and must stay well for {wait_s // 60:.0f} min"
                return replace(node, health=Health.DRAINING, health_reason=reason)
        return node


class RepairHook:
    """Runs a command once for each time that a node is out of service and empty. One that fails is run again later."""

    def __init__(self, command: Sequence[str], journal: Journal) -> None:
        self._command, self._journal = command, journal
        self._done: set[str] = set(journal.recall("repaired", []))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._failed_at: dict[str, float] = {}

    def call_for(self, empty: Mapping[str, str], out_of_service: set[str]) -> None:
        """`empty` has the reason of each node that is ready for repair."""
        done, now = self._done & out_of_service, time.monotonic()
        for node, process in list(self._running.items()):
            if process.poll() is not None:
                del self._running[node]
                if process.returncode:
                    self._fail(node, f"it ended with status {process.returncode}")
                else:
                    done.add(node)
        if done != self._done:
            self._done = done
            self._journal.note("repaired", sorted(done))
        for node in empty.keys() - done - self._running.keys():
            if now >= self._failed_at.get(node, -HOOK_AGAIN_S) + HOOK_AGAIN_S:
                self._run(node, empty[node])

    def _run(self, node: str, reason: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if name != "TRANCHE_TOKEN"}
        environment = inherited | {"TRANCHE_NODE": node, "TRANCHE_REASON": reason}
        try:
            self._running[node] = subprocess.Popen(self._command, env=environment, stdin=subprocess.DEVNULL)
        except OSError as error:
            self._fail(node, str(error))

    def _fail(self, node: str, why: str) -> None:
        log.warning("The repair hook for %s failed: %s. It is run again in %d min.", node, why, HOOK_AGAIN_S // 60)
        self._failed_at[node] = time.monotonic()
