"""Back-test the forecast on replayed scenarios: python -m benchmarks.forecast [--keep DIR] SCENARIO_DIR...

The span after the warm-up stands for a quarter, and the warm-up for the end of the quarter before. Every midnight, each
account's use at the end is forecast from what was known then. The yardstick is a line through its use so far.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import hypot
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, NamedTuple

from budgets.units import DAY_S, HOUR_S
from portal.cli.local_database import opened
from scheduling.simulation.scenario import Scenario, ScenarioJob, read_scenario

if TYPE_CHECKING:
    from scheduling.analytics.forecast import UsageForecast

FIRST_WEEK = 7
Scores = dict[str, list[float]]


class Spell(NamedTuple):
    job: ScenarioJob
    starts_s: int
    ends_s: int

    def gpu_seconds_by_day(self) -> Iterator[tuple[int, int]]:
        for day in range(self.starts_s // DAY_S, self.ends_s // DAY_S + 1):
            yield day, self.job.gpus * (min(self.ends_s, (day + 1) * DAY_S) - max(self.starts_s, day * DAY_S))


@dataclass
class Project:
    """Its charged work."""

    runs: list[Spell] = field(default_factory=list)
    waits: list[Spell] = field(default_factory=list)


def replayed(folder: Path, scenario: Scenario, kept: Path) -> dict[str, Project]:
    attempts = kept / f"{folder.name}.csv"
    if not attempts.exists():
        command = [sys.executable, "-m", "portal.cli", "simulate", str(folder), f"--out={attempts}"]
        subprocess.run(command, check=True, capture_output=True)
    jobs = {job.name: job for job in scenario.jobs if job.min_runtime_s}
    projects = {name: Project() for name in scenario.budgets}
    waiting_since = {name: job.submit_s for name, job in jobs.items()}
    for row in sorted(csv.DictReader(attempts.read_text().splitlines()), key=lambda row: int(row["start_s"])):
        if job := jobs.get(row["job"]):
            start_s, end_s = int(row["start_s"]), int(row["end_s"])
            projects[job.project].waits.append(Spell(job, waiting_since.pop(job.name), start_s))
            projects[job.project].runs.append(Spell(job, start_s, end_s))
            if row["outcome"] == "preempted":
                waiting_since[job.name] = end_s
    for name, since_s in waiting_since.items():
        projects[jobs[name].project].waits.append(Spell(jobs[name], since_s, since_s + scenario.patience_s))
    return projects


def by_day(spells: Sequence[Spell], days: int) -> list[int]:
    sums = [0] * days
    for spell in spells:
        for day, gpu_seconds in spell.gpu_seconds_by_day():
            if day < days:
                sums[day] += gpu_seconds
    return sums


def forecasts(project: Project, scenario: Scenario) -> Iterator["UsageForecast"]:
    """One for each midnight of the quarter."""
    from scheduling.analytics.forecast import (
        HISTORY_DAYS,
        DemandHistory,
        ProjectDemand,
        UsageForecast,
        running_until_s,
    )

    count = scenario.horizon_s // DAY_S
    pairs = zip(by_day(project.runs, count), by_day(project.waits, count), strict=True)
    days = [(DAY_S, used, used + waited) for used, waited in pairs]
    for today in range(scenario.warmup_s // DAY_S, count):
        now_s = today * DAY_S
        running, waiting = (
            [each for each in spells if each.starts_s <= now_s < each.ends_s]
            for spells in (project.runs, project.waits)
        )
        protected = [(now_s, start_s + job.min_runtime_s, job.gpus) for job, start_s, _ in running]
        likely = [
            *((now_s, running_until_s(at_s, at_s + job.min_runtime_s, now_s), job.gpus) for job, at_s, _ in running),
            *((now_s, now_s + job.min_runtime_s, job.gpus) for job, _, _ in waiting),
        ]
        past, narrowest = days[:today][-HISTORY_DAYS:], min((gpus for _, _, gpus in likely), default=0)
        demand = ProjectDemand(DemandHistory.of(past, len(past) * DAY_S, narrowest), protected, likely)
        yield UsageForecast(demand, [(now_s, count * DAY_S, sum(scenario.nodes.values()))])


def scored(projects: dict[str, Project], scenario: Scenario) -> Scores:
    scores: Scores = defaultdict(list)
    first, count = scenario.warmup_s // DAY_S, scenario.horizon_s // DAY_S
    use = {name: by_day(project.runs, count)[first:] for name, project in projects.items()}
    made = {name: list(forecasts(project, scenario)) for name, project in projects.items()}
    below = defaultdict(list)
    for name in projects:
        budget = scenario.budgets[name] * HOUR_S * (count - first) * DAY_S / scenario.horizon_s
        score_dates(scores, round(budget), use[name], made[name], scenario.warmup_s)
        for depth in range(name.count("/") + 2):
            below[tuple(name.split("/")[:depth])].append(name)
    for names in below.values():
        days = [sum(day) for day in zip(*(use[name] for name in names), strict=True)]
        for today in range(len(days)) if any(days) else ():
            score_use(scores, days, today, [made[name][today] for name in names])
    return scores


def score_use(scores: Scores, days: list[int], today: int, parts: list["UsageForecast"]) -> None:
    final, used = sum(days), sum(days[:today])
    middle = used + sum(part.expected.gpu_seconds for part in parts)
    spans = [(part.expected.gpu_seconds, *bounds) for part in parts if (bounds := part.bounds())]
    low = middle - hypot(*(expected - quiet.gpu_seconds for expected, quiet, _ in spans))
    high = middle + hypot(*(busy.gpu_seconds - expected for expected, _, busy in spans))
    when = "first week" if today < FIRST_WEEK else "later"
    scores[f"{when}: error"].append(abs(middle - final) / final)
    scores[f"{when}: bias"].append((middle - final) / final)
    scores[f"{when}: in the range"].append(low <= final <= high)
    scores[f"{when}: width of the range"].append((high - low) / final)
    if today:
        scores[f"{when}: error of a straight line"].append(abs(used / today * len(days) - final) / final)


def score_dates(scores: Scores, budget: int, days: list[int], made: list["UsageForecast"], start_s: int) -> None:
    spent_on = next(
        (day + 1 - (used - budget) / days[day] for day, used in enumerate(accumulate(days)) if used >= budget > 0), None
    )
    for today in range(FIRST_WEEK, len(days)):
        if (left := budget - sum(days[:today])) <= 0:
            break
        forecast = made[today]
        scores["right about running out"].append((forecast.expected.gpu_seconds > left) == (spent_on is not None))
        if spent_on and (bounds := forecast.bounds()):
            latest, soonest, likely = (
                len(days) if (at_s := course.reaches_s(left)) is None else (at_s - start_s) / DAY_S
                for course in (*bounds, forecast.expected)
            )
            scores["run-out date in its range"].append(soonest <= spent_on <= latest)
            scores["run-out date off by, days"].append(abs(likely - spent_on))


def summary(name: str, scores: Sequence[float]) -> str:
    if not scores:
        return "-"
    return f"{median(scores):.1f} (median of {len(scores)})" if name.endswith("days") else f"{fmean(scores):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="SCENARIO_DIR")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="Keep the replayed schedules here, and use them again."
    )
    arguments = parser.parse_args()
    columns = []
    with tempfile.TemporaryDirectory() as temporary, opened(Path(temporary), migrate=True):
        for folder in arguments.folders:
            scenario = read_scenario(folder)
            columns.append(scored(replayed(folder, scenario, arguments.keep or Path(temporary)), scenario))
    print("| figure |", " | ".join(folder.name for folder in arguments.folders), "|")
    print("| later: forecasts |", " | ".join(str(len(column["later: error"])) for column in columns), "|")
    for name in sorted({name for column in columns for name in column}):
        print(f"| {name} |", " | ".join(summary(name, column[name]) for column in columns), "|")


if __name__ == "__main__":
    main()
