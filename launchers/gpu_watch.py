"""Reading the GPUs' activity and faults, in a thread of its own. A missing reading never counts as idle."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx

from formats.dcgm import GpuActivity, read_gpu_metrics
from formats.errors import UnreadableFile
from launchers.defaults import MEASURE_EVERY_S
from launchers.gpu_faults import GpuFaults
from launchers.inventory import NodeReport
from launchers.journal import JournalledDriver, Stay
from launchers.protocol import Activity

Readings = dict[str, list[GpuActivity]]
Source = Callable[[Sequence[str]], Readings]
"""Reads the GPUs of these nodes, and leaves out any that it cannot."""

TIMEOUT_S = 5

log = logging.getLogger(__name__)


def exporters(address: str) -> Source:
    """dcgm-exporter on each node, at an address with {node} in it, or one address whose metrics name their nodes."""
    client, failing = httpx.Client(timeout=TIMEOUT_S, trust_env=False), set[str]()

    def scrape(node: str) -> list[GpuActivity]:
        url = address.replace("{node}", quote(node, safe=""))
        try:
            gpus = list(read_gpu_metrics(client.get(url).raise_for_status().text).gpus)
        except (httpx.HTTPError, httpx.InvalidURL, UnreadableFile) as error:
            if url not in failing:
                log.warning("No GPU metrics from %s: %s", url, str(error).partition("\n")[0])
            failing.add(url)
            return []
        failing.discard(url)
        return gpus

    def read(nodes: Sequence[str]) -> Readings:
        if "{node}" in address:
            with ThreadPoolExecutor(32) as threads:
                return {node: gpus for node, gpus in zip(nodes, threads.map(scrape, nodes), strict=True) if gpus}
        readings: Readings = {}
        known = set(nodes)
        for gpu in scrape(""):
            readings.setdefault(gpu.host if gpu.host in known else gpu.host.partition(".")[0], []).append(gpu)
        return readings

    return read


class GpuWatch:
    def __init__(self, source: Source, driver: JournalledDriver, every_s: float = MEASURE_EVERY_S) -> None:
        self._source, self._driver, self._every_s = source, driver, every_s
        self._sizes: dict[str, int] = {}
        self._faults = GpuFaults(driver.journal)
        self._unseen: deque[Readings] = deque(maxlen=1)
        self._fresh: tuple[float, Readings] | None = None

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(self._every_s):
            self.read()

    def read(self) -> None:
        began, readings = time.time(), self._source(list(self._sizes))
        self._unseen.append(readings)
        self._fresh = began, readings

    def with_faults(self, nodes: Sequence[NodeReport]) -> list[NodeReport]:
        """Faults are worked out here, because only the caller's thread may write the journal."""
        self._sizes = {node.name: node.gpus for node in nodes if node.gpus}
        if self._unseen:
            self._faults.see(self._unseen.pop())
        return self._faults.applied_to(nodes)

    def activities(self) -> list[Activity] | None:
        """Each attempt's activity in the latest reading. None if there has been no reading since the last call."""
        fresh, self._fresh = self._fresh, None
        if fresh is None:
            return None
        began, readings = fresh
        stays = (stay for stay in self._driver.journal.live() if stay.started_s is not None and stay.started_s <= began)
        return [Activity(stay.attempt, idle) for stay in stays if (idle := self._idle_gpus(stay, readings)) is not None]

    def _idle_gpus(self, stay: Stay, readings: Readings) -> int | None:
        idle = 0
        for node, held in (+stay.decision.gpus_by_node).items():
            gpus = readings.get(node, [])
            own = [gpu for gpu in gpus if self._driver.holds(stay, node, gpu)]
            if len(own) == held and all(gpu.busy_percent is not None for gpu in own):
                idle += sum(gpu.idle for gpu in own)
            elif len(gpus) >= max(held, self._sizes.get(node, 0)) and all(gpu.idle for gpu in gpus):
                # It is not known which GPUs are its own, but none on the node is busy.
                idle += held
            else:
                return None
        return idle if stay.decision.job.gpus_per_replica else None
