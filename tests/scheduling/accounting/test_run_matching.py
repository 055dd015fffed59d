"""Seeded histories of Slurm jobs, reported in overlapping tables, must come to each run once."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from scheduling.accounting.outside_use.matching import file_shifts_s, match_runs
from scheduling.accounting.outside_use.runs import OutsideRun

ORIGIN = datetime(2026, 7, 6, tzinfo=UTC)
DAY_S = 86_400


def a_run(job, submitted_s, started_s, until_s, state):
    times = (ORIGIN + timedelta(seconds=each) for each in (submitted_s, started_s, until_s))
    people = "account", "vision", "ada", "", 1
    return OutsideRun(
        f"{job}@{started_s}", job, "imported", *people, "fit", 1, 4, 1, *times, state != "RUNNING", state, "UTC"
    )


def requeued_jobs(rng):
    """By job, the seconds at which each run was submitted, started and ended, and its state."""
    jobs = {"0": [(0, 60, 3 * DAY_S, "COMPLETED")]}
    for job in range(1, 12):
        at_s, runs = rng.randrange(DAY_S), jobs.setdefault(str(job), [])
        for state in [*["REQUEUED"] * rng.randrange(3), "COMPLETED"]:
            started_s = at_s + rng.randrange(3600)
            runs.append((at_s, started_s, at_s := started_s + rng.randrange(60, 7200), state))
    return jobs


def periodic_jobs(rng):
    jobs = {}
    for job in range(4):
        period_s, length_s = rng.choice([1, 2, 6, 12]) * 3600, rng.randrange(60, 1800)
        starts_s = range(period_s, DAY_S + 1, period_s)
        jobs[str(job)] = [(at_s - period_s + length_s, at_s, at_s + length_s, "COMPLETED") for at_s in starts_s]
    return jobs


def import_table(stored, jobs, *, since_s, now_s, shift_s, ids):
    """As `sacct --duplicates --starttime` prints them at `now_s`, in a zone that is `shift_s` from the one assumed."""
    table = defaultdict(list)
    for job, runs in jobs.items():
        for submitted_s, started_s, ended_s, state in runs:
            if started_s < now_s and ended_s >= since_s:
                times_s = (each + shift_s for each in (submitted_s, started_s, min(ended_s, now_s)))
                table[job].append(a_run(job, *times_s, state if ended_s <= now_s else "RUNNING"))
    shifts = sum((Counter(file_shifts_s(stored[job].values(), runs)) for job, runs in table.items()), Counter())
    for job, runs in table.items():
        for change in match_runs(stored[job], runs, (), shifts):
            stored[job].pop(change.pk, None)
            if change.new:
                stored[job][change.pk or next(ids)] = change.new


def assert_each_run_is_stored_once(stored, jobs):
    lengths_s = {job: sorted(ended_s - started_s for _, started_s, ended_s, _ in runs) for job, runs in jobs.items()}
    assert {job: sorted(run.length_s for run in runs.values()) for job, runs in stored.items()} == lengths_s


@pytest.mark.parametrize("seed", range(40))
def test_requeued_and_running_jobs_are_stored_once_in_whatever_zones_sacct_ran(seed):
    rng, stored, ids = random.Random(seed), defaultdict(dict), count(1)
    jobs = requeued_jobs(rng)
    for now_s in [*sorted(rng.sample(range(DAY_S // 2, 2 * DAY_S), 3)), 4 * DAY_S]:
        import_table(stored, jobs, since_s=0, now_s=now_s, shift_s=rng.choice([0, -4, 2, 5.75]) * 3600, ids=ids)
    assert_each_run_is_stored_once(stored, jobs)


@pytest.mark.parametrize("seed", range(20))
def test_each_run_of_a_periodic_job_is_stored_however_its_history_is_cut_into_tables(seed):
    rng, stored, ids = random.Random(seed), defaultdict(dict), count(1)
    jobs, since_s = periodic_jobs(rng), 0
    while since_s < 2 * DAY_S:
        now_s = since_s + rng.randrange(1800, 6 * 3600)
        import_table(stored, jobs, since_s=since_s, now_s=now_s, shift_s=0, ids=ids)
        since_s = now_s
    assert_each_run_is_stored_once(stored, jobs)
