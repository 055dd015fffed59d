"""Replay a scenario in which jobs have not agreed to preemption: python -m benchmarks.long_jobs SCENARIO_DIR

The traces have no time limits, so such a job gets the shortest usual one that is twice its work. It is never free.
"""

import argparse
import zlib
from collections import Counter
from dataclasses import replace
from math import inf
from pathlib import Path

from benchmarks.backfill import Backfill
from scheduling.engine import LongBounds, SpentPolicy
from scheduling.engine.policy import DAY, HOUR
from scheduling.simulation.figures import figures_of
from scheduling.simulation.run import Schedule, replay
from scheduling.simulation.scenario import Scenario, ScenarioJob, read_scenario
from scheduling.simulation.schedulers import Scheduler
from scheduling.simulation.workload import workload_of

USUAL_LIMITS_S = [HOUR * hours for hours in (1, 4, 8, 12)] + [DAY * days for days in (1, 2, 3, 7, 14, 30)]
LONGEST_PROTECTION_S = 8 * HOUR


def with_time_limit(job: ScenarioJob) -> ScenarioJob:
    limit_s = next((each for each in USUAL_LIMITS_S if each >= 2 * job.work_s), USUAL_LIMITS_S[-1])
    return replace(job, min_runtime_s=limit_s, work_s=min(job.work_s, limit_s))


def under_tranche(scenario: Scenario, silent: set[str], bounds: LongBounds) -> Schedule:
    workload, work = workload_of(scenario, Scheduler.FAIR_SHARE, SpentPolicy.CONTINUE), []
    for each in workload.work:
        long = bounds if each.job.min_runtime_s > LONGEST_PROTECTION_S else None
        job = replace(each.job, resumable=False, runs_to_limit=True, long=long)
        work.append(replace(each, job=job) if each.name in silent else each)
    return replay(replace(workload, work=work))


def figures(scenario: Scenario, schedule: Schedule, silent: set[str], team: str) -> dict[str, object]:
    found, jobs = figures_of(scenario, schedule), {job.name: job for job in scenario.jobs}
    first, work_s = dict[str, int](), Counter[str]()
    for each in schedule.attempts:
        restart_s = scenario.restart_s * (each.job in first)
        first.setdefault(each.job, each.start_s)
        work_s[each.job] += max(0, (each.notice_s or each.end_s) - each.start_s - restart_s)
    answer: dict[str, object] = {
        "occupancy": found.occupancy,
        "owed": found.owed_delivered,
        "worst project": found.worst_project,
        "worst week": found.worst_project_week,
        "debug wait p50 / p99": f"{found.debug_wait.p50_s} / {found.debug_wait.p99_s}",
        "wait p90": found.allocated_wait.p90_s,
        "large never started": found.large_never_started,
        "silent jobs preempted": sum(each.job in silent and each.notice_s is not None for each in schedule.attempts),
    }
    long = [job for job in jobs.values() if job.min_runtime_s and job.work_s > LONGEST_PROTECTION_S / 2]
    for kind, is_silent in (("silent", True), ("resumable", False)):
        if own := [job for job in long if (job.name in silent) == is_silent]:
            soon = sum(first.get(job.name, inf) <= job.submit_s + HOUR for job in own) / len(own)
            done = sum(job.gpus * work_s[job.name] for job in own) / sum(job.gpus * job.work_s for job in own)
            answer |= {f"{kind}: started in an hour": round(soon, 2), f"{kind}: work done": round(done, 2)}
    if team:
        answer["team's GPU-hours of work"] = (
            sum(job.gpus * work_s[job.name] for job in jobs.values() if job.project == team) // HOUR
        )
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--silent-percent", type=int, default=100, help="Of the batch jobs, chosen by their names.")
    parser.add_argument("--team", default="", help="Only this project's charged jobs can be silent.")
    parser.add_argument("--entitlement-percent", type=int, default=200)
    parser.add_argument("--cluster-percent", type=int, default=95)
    parser.add_argument("--backfill", action="store_true", help="First come, first served, with no job preempted.")
    given = parser.parse_args()
    scenario = read_scenario(given.folder)
    jobs = [job for job in scenario.jobs if not given.team or (job.project == given.team and job.min_runtime_s)]
    batch = (job.name for job in jobs if job.kind == "batch")
    silent = {name for name in batch if zlib.crc32(name.encode()) % 100 < given.silent_percent}
    limited = [with_time_limit(job) if job.name in silent or given.backfill else job for job in scenario.jobs]
    scenario, bounds = replace(scenario, jobs=limited), (given.entitlement_percent / 100, given.cluster_percent / 100)
    schedule = Backfill(scenario).run() if given.backfill else under_tranche(scenario, silent, LongBounds(*bounds))
    print(figures(scenario, schedule, silent, given.team))


if __name__ == "__main__":
    main()
