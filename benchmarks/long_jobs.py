"""Replay scenarios in which jobs have not agreed to preemption: python -m benchmarks.long_jobs SCENARIO_DIR...

The traces have no time limits, so each such job gets the shortest usual one that is twice its work. It is never free.
"""

import zlib
from dataclasses import replace

from scheduling.engine import LongBounds, Policy, SpentPolicy
from scheduling.engine.policy import DAY, HOUR
from scheduling.simulation.figures import figures_of
from scheduling.simulation.run import replay
from scheduling.simulation.scenario import Scenario, ScenarioJob
from scheduling.simulation.schedulers import Scheduler, policy_for
from scheduling.simulation.workload import workload_of

USUAL_LIMITS_S = [HOUR * hours for hours in (1, 4, 8, 12)] + [DAY * days for days in (1, 2, 3, 7, 14, 30)]
LONGEST_PROTECTION_S = 8 * HOUR


def has_said_nothing(job: ScenarioJob, share: float) -> bool:
    return job.kind == "batch" and zlib.crc32(job.name.encode()) % 100 < 100 * share


def with_time_limit(job: ScenarioJob) -> ScenarioJob:
    limit_s = next((each for each in USUAL_LIMITS_S if each >= 2 * job.work_s), USUAL_LIMITS_S[-1])
    return replace(job, min_runtime_s=limit_s, work_s=min(job.work_s, limit_s))


def measure(scenario: Scenario, silent: set[str], scheduler: Scheduler, bounds: LongBounds) -> dict[str, object]:
    scenario = replace(scenario, jobs=[with_time_limit(job) if job.name in silent else job for job in scenario.jobs])
    workload, work = workload_of(scenario, scheduler, SpentPolicy.CONTINUE), []
    for each in workload.work:
        is_long = scheduler is Scheduler.FAIR_SHARE and each.job.min_runtime_s > LONGEST_PROTECTION_S
        job = replace(each.job, resumable=False, long=bounds if is_long else None)
        work.append(replace(each, job=job) if each.name in silent else each)
    schedule = replay(replace(workload, work=work), policy=policy_for(scheduler, Policy()))
    figures, first = figures_of(scenario, schedule), dict[str, int]()
    for attempt in schedule.attempts:
        first.setdefault(attempt.job, attempt.start_s)

    def long_waits(is_silent: bool) -> str:
        """Of the jobs with over four hours of work, the share that started within an hour."""
        jobs = [job for job in scenario.jobs if (job.name in silent) == is_silent and job.min_runtime_s]
        soon = [first.get(job.name, 2**62) <= job.submit_s + HOUR for job in jobs if job.work_s > 4 * HOUR]
        return f"{sum(soon) / len(soon):.2f}" if soon else ""

    debug = figures.debug_wait
    return {
        "occupancy": figures.occupancy,
        "owed": figures.owed_delivered,
        "worst project": figures.worst_project,
        "worst week": figures.worst_project_week,
        "debug p50 / p99, s": f"{debug.p50_s} / {debug.p99_s}",
        "wait p90, s": figures.allocated_wait.p90_s,
        "large never started": figures.large_never_started,
        "silent start in 1 h": long_waits(True),
        "resumable start in 1 h": long_waits(False),
        "silent preempted": sum(each.job in silent and each.notice_s is not None for each in schedule.attempts),
    }
