"""The figures by which a schedule is judged. docs/reference/simulation.md defines each."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from scheduling.engine.policy import DAY, HOUR
from scheduling.simulation.run import Outcome, Schedule, SimulatedAttempt
from scheduling.simulation.scenario import Scenario, ScenarioJob

LARGE_GPUS = 32
_WEEK = 7 * DAY

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Waits:
    count: int
    p50_s: int | None
    p90_s: int | None
    p99_s: int | None


@dataclass(frozen=True, slots=True)
class Figures:
    owed_delivered: float
    worst_project: float
    worst_project_week: float
    occupancy: float
    goodput: float
    preemptions: int
    allocated_preemptions: int
    debug_wait: Waits
    allocated_wait: Waits
    large_wait: Waits
    requeue_wait: Waits
    large_never_started: int
    large_completed: int
    allocated_completed: int
    withdrawn_unstarted: int
    withdrawn_after_preemption: int
    set_aside: int


def figures_of(scenario: Scenario, schedule: Schedule) -> Figures:
    joined = (job for job in scenario.jobs if not job.after or job.name in schedule.joined)
    jobs = [replace(job, submit_s=schedule.joined[job.name]) if job.after else job for job in joined]
    scenario = replace(scenario, jobs=jobs)
    stays: dict[str, list[SimulatedAttempt]] = {job.name: [] for job in scenario.jobs}
    for stay in schedule.attempts:
        stays[stay.job].append(stay)
    measured = scenario.warmup_s, scenario.horizon_s
    delivery = _Delivery(scenario, stays)
    overall = delivery.over(measured)
    weeks = [(start, start + _WEEK) for start in range(scenario.warmup_s, scenario.horizon_s - _WEEK + 1, _WEEK)]
    held, useful = _gpu_seconds_held_and_useful(scenario, stays)
    capacity = _healthy_gpu_seconds(scenario, schedule) or 1
    noticed = [job for job in scenario.jobs for stay in stays[job.name] if _noticed_since(stay, scenario.warmup_s)]
    counted = [job for job in scenario.jobs if scenario.warmup_s <= job.submit_s < scenario.horizon_s]
    allocated = [job for job in counted if job.min_runtime_s and job.kind != "debug"]
    large = [job for job in allocated if job.gpus >= LARGE_GPUS]

    def first_waits(jobs: Iterable[ScenarioJob]) -> Waits:
        return _waits(next(_queue_times(scenario, job, stays[job.name])) for job in jobs)

    def completed(jobs: Iterable[ScenarioJob]) -> int:
        return sum(stay.outcome is Outcome.COMPLETED for job in jobs for stay in stays[job.name])

    owed = sum(owed for owed, _ in overall)
    return Figures(
        owed_delivered=round(sum(min(pair) for pair in overall) / owed, 4) if owed else 1.0,
        worst_project=_worst(overall),
        worst_project_week=_worst([pair for week in weeks for pair in delivery.over(week)]),
        occupancy=round(held / capacity, 4),
        goodput=round(useful / capacity, 4),
        preemptions=len(noticed),
        allocated_preemptions=sum(job.min_runtime_s > 0 for job in noticed),
        debug_wait=first_waits(job for job in counted if job.kind == "debug"),
        allocated_wait=first_waits(allocated),
        large_wait=first_waits(large),
        requeue_wait=_waits(wait for job in allocated for wait in [*_queue_times(scenario, job, stays[job.name])][1:]),
        large_never_started=sum(not stays[job.name] for job in large),
        large_completed=completed(large),
        allocated_completed=completed(allocated),
        withdrawn_unstarted=sum(job.name in schedule.withdrawn and not stays[job.name] for job in allocated),
        withdrawn_after_preemption=sum(job.name in schedule.withdrawn and bool(stays[job.name]) for job in allocated),
        set_aside=len(schedule.set_aside),
    )


def _noticed_since(stay: SimulatedAttempt, moment: int) -> bool:
    return stay.outcome is Outcome.PREEMPTED and (stay.notice_s or 0) >= moment


def _overlap(*spans: Span) -> int:
    return max(min(end for _, end in spans) - max(start for start, _ in spans), 0)


def _worst(deliveries: list[tuple[float, int]]) -> float:
    return round(min([1.0, *(delivered / owed for owed, delivered in deliveries)]), 4)


def _gives_up_at(scenario: Scenario, queued_s: int) -> int:
    return min(queued_s + scenario.patience_s, scenario.horizon_s)


def _queue_times(scenario: Scenario, job: ScenarioJob, stays: list[SimulatedAttempt]) -> Iterator[int]:
    """How long each of a job's spells in the queue lasted, whether or not it ended in a start."""
    queued_s = job.submit_s
    for stay in stays:
        yield stay.start_s - queued_s
        queued_s = stay.end_s
    if not stays or stays[-1].outcome is Outcome.PREEMPTED:
        yield _gives_up_at(scenario, queued_s) - queued_s


def _waits(seconds: Iterable[int]) -> Waits:
    ordered = sorted(seconds)
    p50, p90, p99 = (ordered[math.ceil(len(ordered) * p / 100) - 1] if ordered else None for p in (50, 90, 99))
    return Waits(len(ordered), p50, p90, p99)


def _gpu_seconds_held_and_useful(scenario: Scenario, stays: dict[str, list[SimulatedAttempt]]) -> tuple[int, int]:
    measured = scenario.warmup_s, scenario.horizon_s
    held = useful = 0
    for job in scenario.jobs:
        for number, stay in enumerate(stays[job.name]):
            works_from = stay.start_s + (scenario.restart_s if number else 0)
            held += job.gpus * _overlap(measured, (stay.start_s, stay.end_s))
            useful += job.gpus * _overlap(
                measured, (works_from, stay.end_s if stay.notice_s is None else stay.notice_s)
            )
    return held, useful


def _healthy_gpu_seconds(scenario: Scenario, schedule: Schedule) -> int:
    """A draining node counts only for the GPUs on which protected work is running out."""
    measured = scenario.warmup_s, scenario.horizon_s
    total = sum(scenario.nodes.values()) * _overlap(measured)
    drained: dict[str, list[Span]] = defaultdict(list)
    for drain in sorted(scenario.drains, key=lambda drain: drain.from_s):
        spans = drained[drain.node]
        spans.append((max([drain.from_s, *(end for _, end in spans)]), drain.until_s))
        total -= scenario.nodes[drain.node] * _overlap(measured, spans[-1])
    jobs = {job.name: job for job in scenario.jobs}
    for stay in (stay for stay in schedule.attempts if not drained.keys().isdisjoint(stay.nodes)):
        sizes = [gpus for replicas, gpus in jobs[stay.job].sizes for _ in range(replicas)]
        for node, gpus in zip(stay.nodes, sizes, strict=True):
            total += gpus * sum(_overlap(measured, span, (stay.start_s, stay.end_s)) for span in drained.get(node, ()))
    return total


class _Delivery:
    def __init__(self, scenario: Scenario, stays: dict[str, list[SimulatedAttempt]]) -> None:
        self._scenario = scenario
        self._wanted: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        self._held: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for job in scenario.jobs:
            if job.min_runtime_s:
                own = stays[job.name]
                until_s = own[-1].end_s if own else job.submit_s
                if not own or own[-1].outcome is Outcome.PREEMPTED:
                    until_s = _gives_up_at(scenario, until_s)
                self._wanted[job.project].append((job.submit_s, until_s, job.gpus))
                self._held[job.project] += [(stay.start_s, stay.end_s, job.gpus) for stay in own]

    def over(self, span: Span) -> list[tuple[float, int]]:
        """GPU-seconds owed and delivered, for each project that was owed any."""
        first, last = span
        pairs = []
        for project, gpu_hours in self._scenario.budgets.items():
            by_hour: dict[int, int] = defaultdict(int)
            for start, end, gpus in self._wanted[project]:
                start, end = max(start, first), min(end, last)
                while start < end:
                    edge = min(start - start % HOUR + HOUR, end)
                    by_hour[start // HOUR] += gpus * (edge - start)
                    start = edge
            hourly = gpu_hours * HOUR * HOUR / self._scenario.horizon_s
            if owed := sum(min(wanted, hourly) for wanted in by_hour.values()):
                held = (entry for entry in self._held[project] if entry[0] < last and entry[1] > first)
                pairs.append((owed, sum(gpus * (min(end, last) - max(start, first)) for start, end, gpus in held)))
        return pairs
