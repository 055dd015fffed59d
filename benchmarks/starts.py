"""Compare the ranges that a replay's jobs are given with their starts: python -m benchmarks.starts SCENARIO_DIR...

The calibration begins empty and learns as it would live, from waits that have been seen by then. The warm-up is left
out of the figures. `--yield` replays with that policy for spent budgets.
"""

import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from pathlib import Path
from statistics import median
from unittest.mock import patch

from budgets.units import HOUR_S, MINUTE_S
from scheduling.analytics import start_ranges
from scheduling.analytics.start_ranges import Calibration, LookAhead, PastWait, StartRange, Verdict
from scheduling.engine import Decision, Engine, Job, JobClass, JobId, Seconds, Snapshot, SpentPolicy, Start
from scheduling.engine.explain.backlogs import Backlog
from scheduling.engine.explain.prospects import Entry
from scheduling.engine.policy import Policy
from scheduling.simulation import run
from scheduling.simulation.scenario import read_scenario

GLANCE_EVERY_S = 5 * HOUR_S


@dataclass
class Wait:
    job: Job
    ended_at: Seconds | None = None
    has_started: bool = False

    def lasted_s(self, since: Seconds, now: Seconds) -> Seconds:
        return (now if self.ended_at is None else self.ended_at) - since


@dataclass
class Shown:
    wait: Wait
    at: Seconds
    given: StartRange | None
    entry: Entry


class WatchedEngine(Engine):
    """After each decision it does what `start_history.observe` does live."""

    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        super().__init__(snapshot, policy=policy)
        self.calibration = Calibration()
        self.firsts: list[Shown] = []
        self.glances: list[Shown] = []
        """What all waiting jobs were shown, every few hours."""
        self._waits: dict[JobId, Wait] = {}
        self._withdrawn: list[Wait] = []
        self._due: list[tuple[Seconds, JobId, Seconds]] = []
        self._history: deque[tuple[Wait, Seconds, LookAhead]] = deque()
        self._fit_at = self._glance_at = 0

    def submit(self, job: Job, now: Seconds) -> None:
        super().submit(job, now)
        self._waits[job.id] = Wait(job)
        for stage_s in start_ranges.STAGES_S:
            heappush(self._due, (job.queued_at + stage_s, job.id, job.queued_at))

    def withdraw(self, job_id: JobId) -> None:
        super().withdraw(job_id)
        self._withdrawn.append(self._waits.pop(job_id))

    def decide(self, now: Seconds) -> list[Decision]:
        decisions = super().decide(now)
        while self._withdrawn:
            self._withdrawn.pop().ended_at = now
        for wait in (self._waits.pop(each.job) for each in decisions if isinstance(each, Start)):
            wait.ended_at, wait.has_started = now, True
            if wait.job.queued_at == now:
                self.firsts.append(Shown(wait, now, StartRange(0, 0, 0), Entry.AT_ONCE))
            if wait.job.job_class is JobClass.FREE:
                self.calibration.note_free_start(wait.job.project, wait.job.gpus, now)
        self._observe(now)
        if now >= self._glance_at:
            self.glances += self._shown(list(self._waits.values()), self.backlogs(now, self._waits), now)
            self._glance_at = now + GLANCE_EVERY_S
        if now >= self._fit_at:
            self._fit(now)
        return decisions

    def _observe(self, now: Seconds) -> None:
        due = {}
        while self._due and self._due[0][0] <= now:
            _, job, queued_at = heappop(self._due)
            if job in self._waits and self._waits[job].job.queued_at == queued_at:
                due[job] = self._waits[job]
        backlogs = self.backlogs(now, due) if due else {}
        self.firsts += self._shown([each for each in due.values() if each.job.queued_at == now], backlogs, now)
        for job, backlog in backlogs.items():
            if backlog.not_before == now:
                self._history.append((due[job], now, self.calibration.look_ahead(backlog, now)))

    def _shown(self, waits: list[Wait], backlogs: dict[JobId, Backlog], now: Seconds) -> Iterator[Shown]:
        others = [each.job.id for each in waits if each.job.id not in backlogs]
        standings = self.explain(now, others) if others else {}
        for wait in waits:
            if backlog := backlogs.get(wait.job.id):
                yield Shown(wait, now, self.calibration.range_of(backlog, now), Entry.ESTIMATED)
            elif (starts_at := standings[wait.job.id].starts_at) is None:
                yield Shown(wait, now, None, Entry.ESTIMATED)
            else:
                entry = Entry.PROMISED if standings[wait.job.id].promised else Entry.AFTER_NOTICE
                yield Shown(wait, now, StartRange(0, starts_at - now, starts_at - now), entry)

    def _fit(self, now: Seconds) -> None:
        while self._history and self._history[0][1] < now - start_ranges.HISTORY_S:
            self._history.popleft()
        one_in = start_ranges.sampled_one_in(len(self._history))
        self.calibration.fit(
            PastWait(ahead, since, wait.lasted_s(since, now), wait.has_started)
            for wait, since, ahead in self._history
            if wait.job.id % one_in == 0
        )
        self._fit_at = now + start_ranges.refit_after_s(len(self._history))


def judge(shown: list[Shown], horizon_s: Seconds) -> dict[str, str]:
    """A job that was given no range and then started is a miss. So is one that was withdrawn after its range ended."""
    verdicts: Counter[Verdict | None] = Counter()
    close = 0
    for each in shown:
        given, waited_s, has_started = each.given, each.wait.lasted_s(each.at, horizon_s), each.wait.has_started
        if given and given.shortest_s is not None:
            verdicts[start_ranges.verdict_on(given, waited_s, has_started=has_started)] += 1
        else:
            verdicts[None if has_started else Verdict.WITHDRAWN] += 1
        close += bool(given and has_started and start_ranges.is_close(given.middle_s, waited_s))
    judged = max(len(shown) - verdicts[Verdict.WITHDRAWN], 1)
    ranges = [each.given for each in shown if each.given and each.given.shortest_s is not None]
    widths = [each.longest_s / max(each.shortest_s or 0, MINUTE_S) for each in ranges if each.longest_s is not None]
    return {
        "waits": f"{len(shown):,}",
        "within the range; middle close": f"{verdicts[Verdict.WITHIN] / judged:.0%}; {close / judged:.0%}",
        "early; late; no range": "; ".join(
            f"{verdicts[each] / judged:.0%}" for each in (Verdict.EARLY, Verdict.LATE, None)
        ),
        "left out": f"{verdicts[Verdict.WITHDRAWN] / max(len(shown), 1):.0%}",
        "ranges without an end": f"{1 - len(widths) / max(len(ranges), 1):.0%}",
        "median end over beginning": f"{median(widths or [0]):.0f}",
    }


def measure(folder: Path, when_spent: SpentPolicy) -> dict[str, str]:
    scenario, engines = read_scenario(folder), []

    def watched(snapshot: Snapshot, policy: Policy) -> Engine:
        engines.append(WatchedEngine(snapshot, policy))
        return engines[-1]

    with patch.object(run, "Engine", watched):
        run.simulate(scenario, when_spent=when_spent)
    [engine] = engines
    firsts = [each for each in engine.firsts if each.at >= scenario.warmup_s]
    estimated = [each for each in firsts if each.entry is Entry.ESTIMATED]
    groups = {
        "all": firsts,
        "not at once": [each for each in firsts if each.entry is not Entry.AT_ONCE],
        "estimated": estimated,
        "estimated, charged": [each for each in estimated if each.wait.job.job_class is not JobClass.FREE],
        "estimated, free": [each for each in estimated if each.wait.job.job_class is JobClass.FREE],
        "at any time": [e for e in engine.glances if e.at >= scenario.warmup_s and e.entry is Entry.ESTIMATED],
        "in the warm-up": [e for e in engine.firsts if e.at < scenario.warmup_s and e.entry is Entry.ESTIMATED],
    }
    return {
        f"{group}: {name}": figure
        for group, shown in groups.items()
        for name, figure in judge(shown, scenario.horizon_s).items()
    }


if __name__ == "__main__":
    folders = [Path(word) for word in sys.argv[1:] if word != "--yield"]
    if not folders:
        sys.exit(__doc__)
    columns = [measure(each, SpentPolicy.YIELD if "--yield" in sys.argv else SpentPolicy.CONTINUE) for each in folders]
    print("| figure |", " | ".join(folder.name for folder in folders), "|")
    for row in columns[0]:
        print(f"| {row} |", " | ".join(column[row] for column in columns), "|")
