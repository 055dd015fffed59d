"""How fast the engine decides, in CPU time: python -m benchmarks.engine"""

import gc
import math
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from random import Random

from scheduling.engine import Account, Attempt, Engine, Job, JobClass, Node, Notice, Phase, Snapshot, Start
from scheduling.engine.policy import DAY, HOUR

NOW = 100 * DAY
EVENTS = 3000
BEST_OF = 3
SIZES = {1: 50, 2: 12, 4: 12, 8: 15, 16: 5, 32: 4, 64: 2}


def a_lab(nodes: int, programmes: int, projects_each: int) -> tuple[Snapshot, list[int]]:
    accounts, projects = [Account(0, None, "lab")], []
    phases = (Phase(0, 2 * NOW, nodes * 8 / programmes / projects_each),)
    for _ in range(programmes):
        programme = len(accounts)
        accounts.append(Account(programme, 0, f"programme{programme}"))
        for number in range(programme + 1, programme + 1 + projects_each):
            accounts.append(Account(number, programme, f"project{number}", phases))
            projects.append(number)
    return Snapshot(NOW, [Node(f"n{n}", 8, rack=f"r{n // 16}") for n in range(nodes)], accounts), projects


def a_job(number: int, project: int, now: int, gpus: int = 1) -> Job:
    return Job(number, project, number % 10, JobClass.BATCH, max(1, gpus // 8), min(gpus, 8), HOUR, 60, now, now)


def a_mixed_job(chance: Random, number: int, projects: list[int], now: int) -> Job:
    job = a_job(number, chance.choice(projects), now, chance.choices(list(SIZES), list(SIZES.values()))[0])
    protection_s = chance.choice([0, HOUR // 2, HOUR, 2 * HOUR, 8 * HOUR])
    job_class = JobClass.BATCH if protection_s else JobClass.FREE
    return replace(job, job_class=job_class, min_runtime_s=protection_s, priority=chance.choice([0, 1, 1, 2]))


def events(queued: int) -> str:
    """1,024 GPUs, 15 projects of ten people, and mixed jobs. Each event is a submission or an end, 20 s apart."""
    chance, (lab, projects) = Random(0), a_lab(128, 3, 5)
    jobs = {number: a_mixed_job(chance, number, projects, NOW) for number in range(queued)}
    engine = Engine(replace(lab, queued=list(jobs.values())))
    running: dict[int, bool] = {}
    times_ms = []
    for now in range(NOW, NOW + 20 * EVENTS, 20):
        leaving = [job for job, has_notice in running.items() if has_notice]
        began = time.process_time()
        for job in leaving:
            engine.end(job, now)
            engine.submit(replace(jobs[job], queued_at=now), now)
            del running[job]
        if running and chance.random() < 0.5:
            engine.end(job := chance.choice(list(running)), now)
            del running[job]
        else:
            jobs[len(jobs)] = a_mixed_job(chance, len(jobs), projects, now)
            engine.submit(jobs[len(jobs) - 1], now)
        running |= {decision.job: isinstance(decision, Notice) for decision in engine.decide(now)}
        times_ms.append((time.process_time() - began) * 1000)
    p50, p99 = (statistics.quantiles(times_ms[1:], n=100)[percent - 1] for percent in (50, 99))
    return f"One event, 1,024 GPUs, {queued:,} queued: p50 {p50:.1f} ms, p99 {p99:.1f} ms"


def cold_cycle(nodes: int, mixed: bool = False) -> str:
    """Half of the projects hold every GPU, unprotected, and the others have queued a job for each."""
    chance, (lab, projects) = Random(0), a_lab(nodes, 4, 10)
    holders, owed, gpus = projects[:20], projects[20:], nodes * 8
    attempts = [
        Attempt(a_job(n, chance.choice(holders), NOW - DAY), (f"n{n // 8}",), NOW - chance.randint(HOUR, DAY), NOW)
        for n in range(gpus)
    ]
    numbers = range(gpus, 2 * gpus)
    queued = [a_mixed_job(chance, n, owed, NOW) if mixed else a_job(n, chance.choice(owed), NOW) for n in numbers]
    took_ms = math.inf
    for _ in range(BEST_OF):
        began = time.process_time()
        decisions = Engine(replace(lab, queued=queued, attempts=attempts)).decide(NOW)
        took_ms = min(took_ms, (time.process_time() - began) * 1000)
        gc.collect()
    assert decisions
    assert not any(isinstance(decision, Start) for decision in decisions)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    shape = f"{gpus:,} running, {gpus:,} {'mixed' if mixed else 'one-GPU'} jobs queued"
    return f"Cold cycle, {nodes:,} nodes, {shape}: {took_ms:,.0f} ms, {peak_mb:,.0f} MB, {len(decisions):,} notices"


if __name__ == "__main__":
    runs: list[tuple[Callable[..., str], tuple[int, ...]]] = [
        *[(events, (queued,)) for queued in (1000, 10_000, 100_000)],
        *[(cold_cycle, (nodes, mixed)) for nodes in (500, 1250, 12_500) for mixed in (False, True)],
    ]
    for run, arguments in runs:
        with ProcessPoolExecutor(1) as process:
            print(process.submit(run, *arguments).result(), flush=True)
