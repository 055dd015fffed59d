"""What every launcher does, whatever it drives: hold the lease, follow the feed, and report what happens."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from launchers.arrivals import Arrivals
from launchers.client import ApiError, KeepAliveClient, Unreachable
from launchers.driver import ClusterError, Driver
from launchers.gpu_watch import GpuWatch
from launchers.inventory import NodeReport
from launchers.node_health import FlapBackoff, RepairHook
from launchers.protocol import MAX_EVENTS, Decision, Event

HEARTBEAT_S = 5
INVENTORY_EVERY_S = 1
WHOLE_INVENTORY_EVERY_S = 600
USES_EVERY_S = 30
LOOK_EVERY_S = 0.05
RETRY_AFTER_S = 1
RESEND_EVENTS_AFTER_S = 60
FEED_WAIT_S = 25
MAX_LOG_CHARS_IN_A_CALL = 2_000_000

log = logging.getLogger(__name__)


class Launcher:
    def __init__(
        self,
        client: KeepAliveClient,
        driver: Driver,
        *,
        only_observes: bool = False,
        gpu_watch: GpuWatch | None = None,
        repair_hook: RepairHook | None = None,
    ) -> None:
        self.client, self.driver, self.only_observes = client, driver, only_observes
        self.epoch: int | None = None
        self._gpu_watch, self._repair_hook, self._probation = gpu_watch, repair_hook, FlapBackoff()
        self._arrivals = Arrivals(driver, lambda body: self._post("jobs", body))
        self._reported_nodes: dict[str, NodeReport] = {}
        self._reported_uses: set[tuple[str, bool]] = set()
        self._due: dict[str, float] = {}
        self._feed: _Feed | None = None
        self._decisions: deque[Decision] = deque()

    def run(self, stop: threading.Event) -> None:
        """Run until told to stop. Outages are waited out; a refusal, such as a lost lease, is raised."""
        last_trouble = ""
        if self._gpu_watch:
            threading.Thread(target=self._gpu_watch.run, args=[stop], daemon=True).start()
        try:
            while not stop.is_set():
                try:
                    self._step(stop)
                    last_trouble = ""
                except (Unreachable, ClusterError) as error:
                    if str(error) != last_trouble:
                        log.warning("%s. Running work goes on; trying again.", str(error).rstrip("."))
                    last_trouble = str(error)
                    stop.wait(RETRY_AFTER_S)
        finally:
            if self._feed:
                self._feed.closed.set()

    def _step(self, stop: threading.Event) -> None:
        self.driver.look()
        self._heartbeat()
        self._report_events()
        self._report_uses()
        if self._gpu_watch and (activities := self._gpu_watch.activities()) is not None:
            self._post_batch("activity", {"activities": activities}, "attempt", [])
        if self.only_observes:
            stop.wait(INVENTORY_EVERY_S)
            return
        self._feed = self._feed or self._reconcile()
        self._arrivals.report()
        try:
            self._decisions += self._feed.take(0 if self._decisions else LOOK_EVERY_S)
        except ApiError as error:
            if error.code != "conflict":
                raise
            self._feed = None  # The server's feed is shorter than ours: its database has been restored.
        self._carry_out()

    def _heartbeat(self) -> None:
        """The nodes that change are reported at once, and all of them now and then."""
        if not self._is_due("inventory"):
            return
        nodes = self.driver.inventory()
        if not nodes:
            raise ClusterError("The cluster lists no nodes.")
        nodes = self._gpu_watch.with_faults(nodes) if self._gpu_watch else nodes
        nodes = self._probation.steadied(nodes, time.monotonic())
        known = {} if self._is_due("nodes") else self._reported_nodes
        is_whole = known.keys() != {node.name for node in nodes}
        news = [node for node in nodes if is_whole or node != known[node.name]]
        if news or self._is_due("heartbeat"):
            body = {
                "launcher": self.driver.name,
                "epoch": self.epoch,
                "only_observes": self.only_observes,
                "withdraws_notices": self.driver.withdraws_notices,
                "abilities": list(self.driver.abilities),
            }
            # If the answer is lost, nobody knows which nodes the server has.
            self._reported_nodes = {}
            changes = {"nodes": news, "only_changes": not is_whole} if news else {}
            answer = self.client.call("PUT", "launcher/inventory", body | changes)
            self.epoch, self._reported_nodes = answer["epoch"], {node.name: node for node in nodes}
            self._put_off("heartbeat", HEARTBEAT_S)
            self.driver.announce_limits(answer["stated_limits"])
            if is_whole:
                self._put_off("nodes", WHOLE_INVENTORY_EVERY_S)
            if self._repair_hook and not self.only_observes:
                out = answer["out_of_service"]
                empty = {each["node"]: each["reason"] for each in out if each["is_empty"]}
                self._repair_hook.call_for(empty, {each["node"] for each in out})
        self._put_off("inventory", INVENTORY_EVERY_S)

    def _report_events(self) -> None:
        """The events of an attempt that the server cannot record are kept and sent again later. The others go on."""
        while events := _one_call_of([each for each in self.driver.events() if self._is_due(f"events {each.attempt}")]):
            body = {"sent_at": self.driver.now(), "events": events}
            reasons = self._post_batch("events", body, "attempt", [each.attempt for each in events])
            for attempt, reason in reasons.items():
                log.warning("The server did not record an event of attempt %s. %s", attempt, reason)
                self._put_off(f"events {attempt}", RESEND_EVENTS_AFTER_S)
            self.driver.acknowledge([each for each in events if each.attempt not in reasons])

    def _report_uses(self) -> None:
        uses = self.driver.uses()
        states = {(use.key, use.has_ended) for use in uses}
        if not states <= self._reported_uses or self._is_due("uses"):
            is_all = self._is_due("uses")
            news = [use for use in uses if is_all or (use.key, use.has_ended) not in self._reported_uses]
            for start in range(0, len(news), MAX_EVENTS):
                batch = news[start : start + MAX_EVENTS]
                reasons = self._post_batch("uses", {"uses": batch}, "key", [use.key for use in batch])
                for key, reason in reasons.items():
                    log.warning("The server did not record the use %s. %s", key, reason)
                self.driver.acknowledge_uses([use for use in batch if use.key not in reasons])
            self._reported_uses = states
            if is_all:
                self._put_off("uses", USES_EVERY_S)

    def _reconcile(self) -> "_Feed":
        answer = self._post("reconcile", {"running": self.driver.running()})
        for attempt in answer["stop"]:
            self.driver.kill(attempt)
        self._decisions = deque(map(Decision.from_json, answer["decisions"]))
        return _Feed(self.client, self.epoch, answer["position"])

    def _carry_out(self) -> None:
        """A decision stays first in line until the cluster has taken it. A long line does not hold up the heartbeat."""
        deadline = time.monotonic() + INVENTORY_EVERY_S
        while self._decisions and time.monotonic() < deadline:
            decision = self._decisions[0]
            if decision.kind == "start":
                self.driver.start(replace(decision, url=self.client.url))
            elif decision.kind == "notice":
                self.driver.give_notice(decision)
            elif decision.kind == "withdrawal":
                self.driver.withdraw_notice(decision)
            elif decision.kind == "kill":
                self.driver.kill(decision.attempt)
            self._decisions.popleft()

    def _post(self, what: str, body: dict[str, Any]) -> Any:
        return self.client.call("POST", f"launcher/{what}", {"epoch": self.epoch, **body})

    def _post_batch(self, what: str, body: dict[str, Any], field: str, names: Sequence[Any]) -> dict[Any, str]:
        """Returns the `field` of each item that the server did not record, with why. `names` has that of all items."""
        try:
            receipt = self._post(what, body) or {}
        except ApiError as error:
            if error.code != "invalid":
                raise
            return dict.fromkeys(names, str(error))
        return {each[field]: each["reason"] for each in receipt.get("not_recorded", ())}

    def _is_due(self, what: str) -> bool:
        return time.monotonic() >= self._due.get(what, 0)

    def _put_off(self, what: str, seconds: float) -> None:
        self._due[what] = time.monotonic() + seconds


def _one_call_of(events: Sequence[Event]) -> Sequence[Event]:
    size = 0
    for count, event in enumerate(events[:MAX_EVENTS]):
        if (size := size + len(event.log)) > MAX_LOG_CHARS_IN_A_CALL:
            return events[:count]
    return events[:MAX_EVENTS]


class _Feed:
    """Waits for decisions in a thread of its own, so that heartbeats and events never wait for it."""

    def __init__(self, client: KeepAliveClient, epoch: int | None, position: int) -> None:
        self.closed = threading.Event()
        self._pages: SimpleQueue[list[Decision] | Exception] = SimpleQueue()
        threading.Thread(target=self._follow, args=(client, epoch, position), daemon=True).start()

    def take(self, timeout_s: float) -> list[Decision]:
        try:
            page = self._pages.get(block=bool(timeout_s), timeout=timeout_s or None)
        except Empty:
            return []
        if isinstance(page, Exception):
            raise page
        return page

    def _follow(self, client: KeepAliveClient, epoch: int | None, position: int) -> None:
        while not self.closed.is_set():
            try:
                answer = client.call("GET", "launcher/decisions", epoch=epoch, after=position, wait_s=FEED_WAIT_S)
                if page := [Decision.from_json(entry) for entry in answer["decisions"]]:
                    position = page[-1].position
                    self._pages.put(page)
            except Unreachable:
                self.closed.wait(RETRY_AFTER_S)
            except Exception as error:
                self._pages.put(error)
                return
