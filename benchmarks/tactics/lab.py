"""A crowded lab from a seed, in which one team plays a tactic against the real engine."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.tactics.moves import TEAM, Tactic, Task, tasks_of
from scheduling.engine import Account, Job, JobClass, Node, Phase, Policy, Snapshot, Start
from scheduling.engine.policy import DAY, HOUR, MINUTE
from scheduling.simulation.run import Replay
from scheduling.simulation.workload import SimulatedJob, Workload

NODES = 12
WARMUP_S = 2 * DAY
NOTICE_S = MINUTE
RESTART_S = 2 * MINUTE
_PROGRAMME_OF = {TEAM: 1, 4: 1, 5: 2, 6: 2}
_SIZES = {(1, 1): 6, (1, 2): 3, (1, 4): 3, (1, 8): 4, (2, 8): 1}


class Result(NamedTuple):
    """GPU-seconds after the warm-up."""

    team: int
    """Of progress, like the next."""
    others: int
    paid: int
    """What the team was charged."""


def play(tactic: Tactic, seed: int, days: int = 12) -> Result:
    chance, horizon_s = Random(seed), days * DAY
    weights = {project: chance.uniform(1, 2) for project in _PROGRAMME_OF}
    gpus = {project: 8 * NODES * weight / sum(weights.values()) for project, weight in weights.items()}
    accounts = [Account(0, None, "lab"), Account(1, 0, "first"), Account(2, 0, "second")]
    accounts += [Account(p, _PROGRAMME_OF[p], f"team {p}", (Phase(0, 2 * horizon_s, gpus[p]),)) for p in gpus]
    honest = [task for project in gpus for task in _honest_tasks(chance, project, gpus[project], horizon_s)]
    tasks = tasks_of(tactic, [task for task in honest if task.job.project == TEAM], horizon_s, NODES)
    tasks += [task for task in honest if task.job.project != TEAM]
    work = [SimulatedJob(str(n), replace(each.job, id=n), each.work_s, each.patience_s) for n, each in enumerate(tasks)]
    cluster = Snapshot(0, [Node(f"n{number}", 8) for number in range(NODES)], accounts)
    schedule = _Game(Workload(cluster, horizon_s, work, restart_s=RESTART_S), tactic).run(lambda _: None)
    progress, seen, paid = Counter[bool](), set(), 0
    for attempt in schedule.attempts:
        task, began_s = tasks[int(attempt.job)], max(attempt.start_s, WARMUP_S)
        works_from = max(attempt.start_s + RESTART_S * (attempt.job in seen or task.restarts), WARMUP_S)
        is_teams = task.job.project == TEAM
        progress[is_teams] += task.useful_gpus * max((attempt.notice_s or attempt.end_s) - works_from, 0)
        if is_teams and task.job.job_class is not JobClass.FREE:
            paid += task.job.gpus * max(attempt.end_s - began_s, 0)
        seen.add(attempt.job)
    paid += sum(each.gpu_seconds for each in schedule.charges if each.project == TEAM and each.starts_at >= WARMUP_S)
    return Result(progress[True], progress[False], paid)


def _honest_tasks(chance: Random, project: int, entitled_gpus: float, horizon_s: int) -> Iterator[Task]:
    """Work for two and a half times the entitlement, of which a fifth is sent as free."""
    wanted_gpu_seconds = 2.5 * entitled_gpus * horizon_s
    while wanted_gpu_seconds > 0:
        [(replicas, gpus)] = chance.choices(list(_SIZES), list(_SIZES.values()))
        at, work_s = chance.randrange(horizon_s), MINUTE + round(chance.expovariate(1 / (5 * HOUR)))
        protection_s = chance.choice([0, 1, 2, 4, 8]) * HOUR
        job_class = JobClass.BATCH if protection_s else JobClass.FREE
        job = Job(0, project, 0, job_class, replicas, gpus, protection_s, NOTICE_S, at, at, cut_off_at_limit=False)
        yield Task(job, work_s, job.gpus)
        wanted_gpu_seconds -= job.gpus * work_s


class _Game(Replay):
    """A replay in which the team also acts on what happens to its jobs."""

    def __init__(self, workload: Workload, tactic: Tactic) -> None:
        self._tactic = tactic
        super().__init__(workload, Policy())

    def queue(self, job: Job, now: int) -> None:
        passes_as_new = job.project == TEAM and self._tactic.retries != "no"
        super().queue(replace(job, preemptions=0) if passes_as_new else job, now)

    def start(self, start: Start, now: int) -> None:
        super().start(start, now)
        job, attempt, _ = self.running[start.job]
        crash_s = now + job.min_runtime_s
        is_crashed = job.project == TEAM and self._tactic.retries == "crash as protection ends"
        if is_crashed and job.min_runtime_s > RESTART_S and crash_s < attempt.end_s:
            self.interrupt(job.id, crash_s, crash_s)
