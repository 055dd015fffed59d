"""The forecast of one project on one cluster. It knows demand and nothing of the budget, and reads no database.

The project goes on at its rate of demand in the last four weeks. While work that is already known asks for more, it
uses that much. `benchmarks/forecast.py` back-tests it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import exp, log1p, sqrt
from statistics import NormalDist
from typing import NamedTuple

from budgets.units import DAY_S

HISTORY_DAYS = 28
LEAST_HISTORY_S = DAY_S
# The range is meant to hold four outcomes in five.
_DEVIATIONS = NormalDist().inv_cdf(0.9)
# The days of one week tend to be busy or quiet together, so a week is one observation.
_OBSERVATION_S = 7 * DAY_S
# However steady a project has been, its rate may drift by this share.
_DRIFT = 0.2


class Day(NamedTuple):
    """A day of a project's past, or part of one."""

    seconds: int
    delivered_gpu_seconds: int
    wanted_gpu_seconds: int


class Stretch(NamedTuple):
    """So many GPUs between two moments, in epoch seconds."""

    starts_s: int
    ends_s: int
    gpus: int


@dataclass
class Demand:
    days: Sequence[Day] = ()
    protected: Sequence[Stretch] = ()
    """Running jobs, until their protection ends."""
    likely: Sequence[Stretch] = ()
    """Running jobs for as long as they are expected to run, and waiting ones for the protection that they ask."""
    windows: Sequence[Stretch] = ()
    """Exclusive windows, which it pays for whether or not its jobs fill them."""
    narrowest_gpus: int = 0
    """Of its unfinished jobs."""


def running_until_s(started_s: int, protected_until_s: int, now_s: int) -> int:
    """A batch job is expected to run as long again as it has, and at least until its protection ends."""
    return max(protected_until_s, 2 * now_s - started_s)


def daily_demand(days: Sequence[Day], narrowest_gpus: int) -> list[float]:
    """Each day's use, plus the waiting work that was held back, up to what the project uses on a working day.

    A queue has no length in hours, so a deep one counts for no more than that. On a day when nothing at all ran, it
    counts for at least one job.
    """
    working_s = sum(seconds for seconds, delivered, _ in days if delivered)
    usual_gpus = sum(delivered for _, delivered, _ in days) / working_s if working_s else 0
    shut_out_gpus = max(usual_gpus, narrowest_gpus)
    return [
        max(delivered, min(wanted, seconds * (usual_gpus if delivered else shut_out_gpus)))
        for seconds, delivered, wanted in days
    ]


class _Step(NamedTuple):
    starts_s: int
    seconds: int
    committed_gpus: int
    likely_gpus: int
    most_gpus: int


@dataclass(frozen=True)
class Course:
    """Use from now to the end of the period, at one rate."""

    steps: Sequence[_Step]
    gpus: float
    counts_likely_work: bool = True

    @property
    def gpu_seconds(self) -> int:
        return round(sum(step.seconds * gpus for step, gpus in self._levels()))

    def reaches_s(self, gpu_seconds: int) -> int | None:
        """When it has used so much. None if it uses no more than that."""
        if not 0 < gpu_seconds < self.gpu_seconds:
            return None
        left: float = gpu_seconds
        for step, gpus in self._levels():
            if left <= step.seconds * gpus:
                return step.starts_s + round(left / gpus)
            left -= step.seconds * gpus
        return None

    def _levels(self) -> Iterator[tuple[_Step, float]]:
        for step in self.steps:
            wanted = max(self.gpus, step.likely_gpus * self.counts_likely_work)
            yield step, max(step.committed_gpus, min(wanted, step.most_gpus))


class Forecast:
    def __init__(self, demand: Demand, available: Sequence[Stretch], cap_gpus: int | None = None) -> None:
        """`available` is the cluster's GPUs less maintenance, without gaps from now to the end of the period."""
        self._demand, self._available, self._cap_gpus = demand, available, cap_gpus
        self.history_s = sum(day.seconds for day in demand.days)
        self.too_early = bool(available) and self.history_s < LEAST_HISTORY_S

    @cached_property
    def committed_gpu_seconds(self) -> int:
        return sum(step.seconds * step.committed_gpus for step in self._steps)

    @cached_property
    def expected(self) -> Course:
        """While it is too early for a rate, only the work that is known."""
        return Course(self._steps, sum(self._daily) / self.history_s if self._daily else 0)

    @cached_property
    def bounds(self) -> tuple[Course, Course] | None:
        """A quiet course and a busy one. They lie further apart after uneven days, and after few."""
        if not (gpus := self.expected.gpus):
            return None
        days = zip(self._demand.days, self._daily, strict=True)
        squares = sum(day.seconds * (demand / day.seconds / gpus - 1) ** 2 for day, demand in days)
        # One made-up day, as far off as the mean is large, keeps a few like days from passing for certainty.
        unevenness = (squares + DAY_S) / (self.history_s + DAY_S)
        ahead_s = self._available[-1].ends_s - self._available[0].starts_s
        chance = unevenness * (_OBSERVATION_S / self.history_s + _OBSERVATION_S / max(ahead_s, _OBSERVATION_S))
        factor = exp(_DEVIATIONS * sqrt(log1p(chance + _DRIFT**2)))
        return Course(self._steps, gpus / factor, counts_likely_work=False), Course(self._steps, gpus * factor)

    @cached_property
    def _daily(self) -> list[float]:
        if self.too_early or not self._available:
            return []
        return daily_demand(self._demand.days, self._demand.narrowest_gpus)

    @cached_property
    def _steps(self) -> list[_Step]:
        """The time that is left, cut wherever a job, a window or maintenance begins or ends."""
        if not self._available:
            return []
        demand, first_s, last_s = self._demand, self._available[0].starts_s, self._available[-1].ends_s
        changes: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for column, stretches in enumerate((demand.protected, demand.likely, demand.windows, self._available)):
            for starts_s, ends_s, gpus in stretches:
                if max(starts_s, first_s) < min(ends_s, last_s):
                    changes[max(starts_s, first_s)][column] += gpus
                    changes[min(ends_s, last_s)][column] -= gpus
        steps, levels = [], [0, 0, 0, 0]
        for starts_s, ends_s in pairwise(sorted(changes)):
            levels = [level + change for level, change in zip(levels, changes[starts_s], strict=True)]
            protected, likely, window, available = levels
            most = available if self._cap_gpus is None else min(available, self._cap_gpus)
            steps.append(_Step(starts_s, ends_s - starts_s, max(protected, min(window, available)), likely, most))
        return steps
