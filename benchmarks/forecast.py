"""Back-test the forecast on replayed scenarios: python -m benchmarks.forecast SCENARIO_DIR...

The span after the warm-up stands for a quarter. From its eighth day on, each account's use at the end is forecast every
midnight from the days before. The line is kept unless a rival's mean error is a tenth smaller on every scenario.
"""

import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median

from budgets.units import DAY_S, HOUR_S
from portal.cli.local import opened
from scheduling.simulation.scenario import read_scenario

HALF_LIFE_DAYS = 7
RATES: dict[str, Callable[[Sequence[int]], float]] = {
    "straight line": fmean,
    "recent days weigh more": lambda days: fmean(days, [2 ** (day / HALF_LIFE_DAYS) for day in range(len(days))]),
    "the last week's rate": lambda days: fmean(days[-7:]),
}
Account = tuple[float, list[int]]
"""Its budget and its charged use on each day, in GPU-seconds."""


def replayed(folder: Path) -> list[Account]:
    """Every project, every programme and the lab."""
    scenario = read_scenario(folder)
    count, jobs = (scenario.horizon_s - scenario.warmup_s) // DAY_S, {job.name: job for job in scenario.jobs}
    use = {project: [0] * count for project in scenario.budgets}
    with tempfile.TemporaryDirectory() as temporary:
        attempts = Path(temporary) / "attempts.csv"
        command = [sys.executable, "-m", "portal.cli", "simulate", str(folder), f"--out={attempts}"]
        subprocess.run(command, check=True, capture_output=True)
        for row in csv.DictReader(attempts.read_text().splitlines()):
            job, (start_s, end_s) = (
                jobs[row["job"]],
                (int(row[key]) - scenario.warmup_s for key in ("start_s", "end_s")),
            )
            for day in range(max(0, start_s // DAY_S), min(count, end_s // DAY_S + 1)) if job.min_runtime_s else ():
                seconds = min(end_s, (day + 1) * DAY_S) - max(start_s, day * DAY_S)
                use[job.project][day] += job.replicas * job.gpus_per_replica * seconds
    below = defaultdict(list)
    for project in use:
        for depth in range(project.count("/") + 2):
            below[tuple(project.split("/")[:depth])].append(project)
    share = HOUR_S * count * DAY_S / scenario.horizon_s
    return [
        (
            share * sum(map(scenario.budgets.__getitem__, projects)),
            [*map(sum, zip(*map(use.get, projects), strict=True))],
        )
        for projects in below.values()
    ]


def scored(accounts: Sequence[Account]) -> dict[str, list[float]]:
    from scheduling.outlook.forecast import LEAST_DAYS, swing

    scores: dict[str, list[float]] = defaultdict(list)
    for budget, days in accounts:
        final, count = sum(days), len(days)
        spent_on = next(
            (day + 1 - (used - budget) / days[day] for day, used in enumerate(accumulate(days)) if used >= budget > 0),
            None,
        )
        for today in range(LEAST_DAYS, count) if final else ():
            past, left = days[:today], count - today
            used = sum(past)
            for name, rate in RATES.items():
                scores[f"error: {name}"].append(abs(used + rate(past) * left - final) / final)
            low, high = (used + fmean(past) * left * factor for factor in swing(past) or (1, 1))
            for name in ("all", f"third {1 + 3 * (today - LEAST_DAYS) // (count - LEAST_DAYS)}"):
                scores[f"in the range: {name}"].append(low <= final <= high)
            scores["width of the range"].append((high - low) / final)
            if used < budget:
                scores["right about running out"].append((used + fmean(past) * left > budget) == (final > budget))
                if spent_on and used:
                    soonest, likely, latest = (
                        today + left * (budget - used) / max(1, end - used)
                        for end in (high, used + fmean(past) * left, low)
                    )
                    scores["run-out date in its range"].append(soonest <= spent_on <= latest)
                    scores["run-out date off by, days"].append(abs(min(likely, count) - spent_on))
    return scores


def summary(name: str, scores: Sequence[float]) -> str:
    if not scores:
        return "-"
    return f"{median(scores):.1f} (median of {len(scores)})" if name.endswith("days") else f"{fmean(scores):.1%}"


def main(folders: Sequence[Path]) -> None:
    with ThreadPoolExecutor() as threads:
        replays = list(threads.map(replayed, folders))
    with tempfile.TemporaryDirectory() as temporary, opened(Path(temporary), migrate=True):
        columns = [scored(accounts) for accounts in replays]
    print("| figure |", " | ".join(folder.name for folder in folders), "|")
    print("| forecasts |", " | ".join(str(len(column["width of the range"])) for column in columns), "|")
    for name in sorted({name for column in columns for name in column}):
        print(f"| {name} |", " | ".join(summary(name, column[name]) for column in columns), "|")
    line, *rivals = ([fmean(column[f"error: {name}"]) for column in columns] for name in RATES)
    is_beaten = any(all(error < 0.9 * own for error, own in zip(rival, line, strict=True)) for rival in rivals)
    print("A rival beats the straight line." if is_beaten else "No rival beats the straight line.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(word) for word in sys.argv[1:]])
