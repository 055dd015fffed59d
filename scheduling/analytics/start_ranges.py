"""When a waiting job is likely to start. It needs no database, so that a replay runs the same code.

The *look ahead* is the time that the work ahead of a job seems to need. The real wait is some multiple of that, which
depends on how long jobs really run, and on who arrives meanwhile. The cluster's recent waits give that multiple's
percentiles, for each kind of job and each length of look ahead.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from budgets.units import DAY_S, HOUR_S, MINUTE_S
from scheduling.engine import AccountId, JobClass, Seconds
from scheduling.engine.explain.backlogs import Backlog

PERCENTILES = (10, 50, 90)
HISTORY_S = 28 * DAY_S
MOST_WAITS = 30_000
"""A calibration from more waits than this takes a sample of the jobs."""
LEAST_WAITS = 30
LEAST_HOURS = 8
"""A range needs so many like waits, from so many different hours: those of one sweep are little better than one."""
CLOSE_S = 15 * MINUTE_S
STAGES_S = (0, 15 * MINUTE_S, HOUR_S, 4 * HOUR_S, 16 * HOUR_S, 64 * HOUR_S)
"""A job is observed once in each stage of its wait, because one that has waited long tends to wait longer."""

_SHORTEST_S = 5 * MINUTE_S
_LARGE_GPUS = 8
_STEP = 4
"""Look aheads are grouped in steps of this factor."""
_MEAN_LIVES_S = (10 * MINUTE_S, 2 * HOUR_S, DAY_S)
_FREE_START_EVERY_S = 4 * HOUR_S
"""For a project that has had none lately."""


class LookAhead(NamedTuple):
    line: str
    """Charged, free, or last for a project without hours."""
    kind: str
    """Within its line: its size, and how long it has waited."""
    length_s: Seconds


class PastWait(NamedTuple):
    look_ahead: LookAhead
    since: Seconds
    waited_s: Seconds
    has_started: bool
    """If not, it was withdrawn or is still waiting, and would have waited longer."""


class StartRange(NamedTuple):
    """The percentiles of the wait from now. Without enough history there is only a middle, which is a guess."""

    shortest_s: Seconds | None
    middle_s: Seconds
    longest_s: Seconds | None
    """Also None if over a tenth of such jobs never started."""


class Verdict(StrEnum):
    EARLY = "early"
    WITHIN = "within"
    LATE = "late"
    """It was still waiting when its range ended, whether or not it started afterwards."""
    WITHDRAWN = "withdrawn"
    """It left the queue before its range ended, so nobody can tell."""


def verdict_on(given: StartRange, waited_s: Seconds, *, has_started: bool) -> Verdict:
    if given.longest_s is not None and waited_s > given.longest_s:
        return Verdict.LATE
    if not has_started:
        return Verdict.WITHDRAWN
    return Verdict.EARLY if waited_s < (given.shortest_s or 0) else Verdict.WITHIN


def is_close(middle_s: Seconds, waited_s: Seconds) -> bool:
    return abs(waited_s - middle_s) <= CLOSE_S or middle_s / 2 <= waited_s <= middle_s * 2


def stage_of(waited_s: Seconds) -> int:
    return bisect_right(STAGES_S, waited_s)


def sampled_one_in(waits: int) -> int:
    return waits // MOST_WAITS + 1


def refit_after_s(waits: int) -> Seconds:
    """The more waits a calibration rests on, the more it costs, and the less the next ones change it."""
    return max(5 * MINUTE_S, min(waits, MOST_WAITS))


@dataclass
class Calibration:
    """What one cluster's past says about its waits. Both fields are plain JSON."""

    multiples: dict[str, list[float | None]] = field(default_factory=dict)
    """For each group of look aheads, the percentiles of real waits over them. None: too few started to tell."""
    free_starts: dict[str, list[float]] = field(default_factory=dict)
    """By project: when a free job last started, and the GPUs started per second then, over each mean life."""

    def note_free_start(self, project: AccountId, gpus: int, at: Seconds) -> None:
        rates = zip(self._free_rates(project, at), _MEAN_LIVES_S, strict=True)
        self.free_starts[str(project)] = [at, *(rate + gpus / life_s for rate, life_s in rates)]

    def look_ahead(self, backlog: Backlog, now: Seconds) -> LookAhead:
        """Free jobs have no protection to go by, so theirs follows the pace at which their project's have started."""
        job, line, queued_s = backlog.job, "last" if backlog.ranks_last else "charged", backlog.queued_s
        if job.job_class is JobClass.FREE:
            pace = sum(self._free_rates(job.project, now)) / len(_MEAN_LIVES_S) + job.gpus / _FREE_START_EVERY_S
            line, queued_s = "free", round((backlog.free_gpus_ahead + job.gpus) / pace)
        kind = f"{'large' if job.gpus >= _LARGE_GPUS else 'small'} {stage_of(now - job.queued_at)}"
        return LookAhead(line, kind, max(backlog.protected_s, _SHORTEST_S) + queued_s)

    def range_of(self, backlog: Backlog, now: Seconds) -> StartRange | None:
        """None if most such jobs never started."""
        ahead, barred_s = self.look_ahead(backlog, now), backlog.not_before - now
        if (multiples := self._multiples_of(ahead)) is None:
            return StartRange(None, barred_s + ahead.length_s + max(now - backlog.job.queued_at, 0), None)
        low, middle, high = (None if each is None else barred_s + round(each * ahead.length_s) for each in multiples)
        return None if middle is None else StartRange(barred_s or low, middle, high)

    def fit(self, waits: Iterable[PastWait]) -> None:
        groups: dict[str, list[PastWait]] = defaultdict(list)
        for wait in waits:
            for group in _groups_of(wait.look_ahead, round(_step_of(wait.look_ahead))):
                groups[group].append(wait)
        self.multiples = {group: _percentiles(alike) for group, alike in groups.items() if _are_enough(alike)}

    def _multiples_of(self, ahead: LookAhead) -> list[float | None] | None:
        """Those of the nearest step, blended with the next nearest so that a range moves smoothly."""
        nearest = round(step := _step_of(ahead))
        weight, second = abs(step - nearest), nearest + (1 if step > nearest else -1)
        for near, far in zip(_groups_of(ahead, nearest), _groups_of(ahead, second), strict=True):
            if own := self.multiples.get(near):
                others = self.multiples.get(far, own)
                pairs = zip(own, own if None in others else others, strict=True)
                return [one and other and one ** (1 - weight) * other**weight for one, other in pairs]
        return None

    def _free_rates(self, project: AccountId, now: Seconds) -> list[float]:
        at, *rates = self.free_starts.get(str(project)) or (now, *[0.0] * len(_MEAN_LIVES_S))
        return [rate * math.exp(min(at - now, 0) / life_s) for rate, life_s in zip(rates, _MEAN_LIVES_S, strict=True)]


def _step_of(ahead: LookAhead) -> float:
    return math.log(ahead.length_s / _SHORTEST_S, _STEP)


def _groups_of(ahead: LookAhead, step: int) -> tuple[str, str]:
    """Its own kind's, and to fall back on, its whole line's."""
    return f"{ahead.line} {step} {ahead.kind}", f"{ahead.line} {step}"


def _are_enough(waits: list[PastWait]) -> bool:
    """A job that was withdrawn before its look ahead had passed tells too little to count."""
    telling = [each.since for each in waits if each.has_started or each.waited_s >= each.look_ahead.length_s]
    return len(telling) >= LEAST_WAITS and len({since // HOUR_S for since in telling}) >= LEAST_HOURS


def _percentiles(waits: list[PastWait]) -> list[float | None]:
    """By Kaplan and Meier's estimate, in which a job that has not started counts for as long as it has waited."""
    ordered = sorted((max(each.waited_s, 1) / each.look_ahead.length_s, not each.has_started) for each in waits)
    found: list[float | None] = []
    waiting = 1.0
    for index, (multiple, is_cut_short) in enumerate(ordered):
        if not is_cut_short:
            waiting *= 1 - 1 / (len(ordered) - index)
            found += [multiple for percentile in PERCENTILES[len(found) :] if waiting <= 1 - percentile / 100]
    return found + [None] * (len(PERCENTILES) - len(found))
