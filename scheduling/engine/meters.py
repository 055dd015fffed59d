"""How often something has been happening lately."""

import math
from dataclasses import dataclass

from scheduling.engine.policy import HOUR
from scheduling.engine.records import Seconds


@dataclass(slots=True)
class Meter:
    """A count in which each event fades with its age."""

    half_life_s: Seconds
    count: float = 0.0
    at: Seconds = 0

    def add(self, amount: float, moment: Seconds) -> None:
        latest = max(self.at, moment)
        self.count = self.read(latest) + amount * math.exp2((moment - latest) / self.half_life_s)
        self.at = latest

    def read(self, now: Seconds) -> float:
        return self.count * math.exp2(min(self.at - now, 0) / self.half_life_s)

    def per_hour(self, now: Seconds) -> float:
        return self.read(now) * math.log(2) * HOUR / self.half_life_s

    def memory(self) -> list[float]:
        return [self.count, self.at]

    def recall(self, memory: list[float]) -> None:
        self.count, self.at = memory[0], int(memory[1])


class DebugDemand:
    """How busy debugging is right now, and how large debug jobs have been over the last days."""

    def __init__(self) -> None:
        self.activity = Meter(HOUR // 2)
        self.sizes: dict[int, Meter] = {}

    def add(self, gpus: int, now: Seconds) -> None:
        self.activity.add(1, now)
        self.size(gpus).add(1, now)

    def size(self, gpus: int) -> Meter:
        return self.sizes.setdefault(gpus, Meter(72 * HOUR))

    def gpus_needed(self, uses_per_hour: float, now: Seconds) -> int:
        """The largest size that debug jobs reach at least so often."""
        per_hour = self.activity.per_hour(now)
        if per_hour < uses_per_hour:
            return 0
        counts = [(gpus, self.sizes[gpus].read(now)) for gpus in sorted(self.sizes, reverse=True)]
        missing = sum(count for _, count in counts) * uses_per_hour / per_hour
        for gpus, count in counts:
            missing -= count
            if missing <= 0:
                return gpus
        return 0

    def largest(self, now: Seconds) -> int:
        """The largest size that has been asked for lately."""
        return max((gpus for gpus, meter in self.sizes.items() if meter.read(now) >= 1), default=0)
