"""Resting between cycles under a stream of triggers, which are merged meanwhile.

Without it, a cycle for each submission would take the CPU from the requests that submit.
"""

import time

from django.conf import settings

CORES_FOR_CYCLES = 0.3
"""For all of a worker's processes together. They may take more, but then each rests after every cycle."""
BURST_S = 2
LONGEST_REST_S = 0.08


class CyclePacer:
    def __init__(self, processes: int) -> None:
        self._share, self._rested_at_s, self._began_cpu_s = CORES_FOR_CYCLES / processes, 0.0, 0.0

    def begin(self, **_: object) -> None:
        self._began_cpu_s = time.process_time()

    def end(self, **_: object) -> None:
        time.sleep(self.rest_s(time.process_time() - self._began_cpu_s, time.monotonic()) / settings.CLOCK_SPEED)

    def rest_s(self, cpu_s: float, now_s: float) -> float:
        """After a cycle that took so much. The share that was not used in the last `BURST_S` is used up first."""
        rested_at_s = max(self._rested_at_s, now_s - BURST_S) + cpu_s / self._share
        self._rested_at_s = min(rested_at_s, now_s + LONGEST_REST_S)
        return max(0, self._rested_at_s - now_s)
