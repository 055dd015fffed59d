"""First come, first served, with backfill, as a baseline. It shares no code with the engine.

Nothing is preempted. The oldest job that does not fit is given the earliest start that time limits allow, and any other
job may start if that does not put it off. A job's time limit is its minimum runtime.
"""

from collections import Counter, deque
from collections.abc import Mapping
from heapq import heapify, heappop, heappush

from scheduling.engine import Reason
from scheduling.simulation.run import Outcome, Schedule, SimulatedAttempt
from scheduling.simulation.scenario import Scenario, ScenarioJob

_ITS_TURN = Reason("backfill", "It fits, and puts off no reservation.")


class Backfill:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.schedule = scenario, Schedule()
        self.idle, self.drains = Counter(scenario.nodes), Counter[str]()
        self.lines: dict[tuple[int, int, int], deque[ScenarioJob]] = {}
        """Jobs of one shape and limit, of which only the first needs a try."""
        self.running: dict[str, tuple[int, Counter[str]]] = {}
        self.events: list[tuple[int, str, int | str]] = [
            (job.submit_s, "submit", n) for n, job in enumerate(scenario.jobs)
        ]
        for drain in scenario.drains:
            self.events += [(drain.from_s, "drain", drain.node), (drain.until_s, "restore", drain.node)]
        heapify(self.events)

    def run(self) -> Schedule:
        while self.events and (now := self.events[0][0]) < self.scenario.horizon_s:
            while self.events and self.events[0][0] == now:
                self._handle(*heappop(self.events)[1:])
            self._start_jobs(now)
        return self.schedule

    def _handle(self, kind: str, subject: int | str) -> None:
        if isinstance(subject, int):
            job = self.scenario.jobs[subject]
            self.lines.setdefault((job.replicas, job.gpus_per_replica, job.min_runtime_s), deque()).append(job)
        elif kind == "end":
            self.idle.update(self.running.pop(subject)[1])
        else:
            self.drains[subject] += 1 if kind == "drain" else -1

    def _start_jobs(self, now: int) -> None:
        for line in self.lines.values():
            while line and line[0].submit_s + self.scenario.patience_s <= now:
                self.schedule.withdrawn[line.popleft().name] = now
        heads = [(line[0].submit_s, key) for key, line in self.lines.items() if line]
        heapify(heads)
        idle = Counter({node: gpus for node, gpus in self.idle.items() if gpus and not self.drains[node]})
        reserved_at, spare = None, Counter[str]()
        while heads and idle:
            line = self.lines[key := heappop(heads)[1]]
            job = line[0]
            is_long = reserved_at is not None and now + job.min_runtime_s > reserved_at
            if gpus := _best_fit(job, idle & spare if is_long else idle):
                self._start(line.popleft(), gpus, now)
                idle, spare = idle - gpus, spare - gpus if is_long else spare
                if line:
                    heappush(heads, (line[0].submit_s, key))
            elif reserved_at is None:
                reserved_at, spare = self._reserve(job, idle)

    def _reserve(self, job: ScenarioJob, idle: Counter[str]) -> tuple[int | None, Counter[str]]:
        """Its start, and the GPUs that are left over then."""
        room, size = idle.copy(), job.gpus_per_replica
        slots = sum(gpus // size for gpus in room.values())
        for ends_by, held in sorted(self.running.values(), key=lambda each: each[0]):
            for node, gpus in held.items():
                if not self.drains[node]:
                    slots += (room[node] + gpus) // size - room[node] // size
                    room[node] += gpus
            if slots >= job.replicas:
                return ends_by, room - _best_fit(job, room)
        return None, Counter()

    def _start(self, job: ScenarioJob, gpus: Counter[str], now: int) -> None:
        self.idle.subtract(gpus)
        self.running[job.name] = now + job.min_runtime_s, gpus
        end_s = min(now + job.work_s, self.scenario.horizon_s)
        outcome = Outcome.COMPLETED if end_s == now + job.work_s else Outcome.RUNNING
        nodes = tuple(node for node, count in gpus.items() for _ in range(count // job.gpus_per_replica))
        self.schedule.attempts.append(SimulatedAttempt(job.name, now, None, end_s, outcome, nodes, _ITS_TURN))
        heappush(self.events, (end_s, "end", job.name))


def _best_fit(job: ScenarioJob, room: Mapping[str, int]) -> Counter[str]:
    """The GPUs that it takes of each node. Empty if it does not fit."""
    taken, lacking = Counter[str](), job.gpus
    for gpus, node in sorted((gpus, node) for node, gpus in room.items() if gpus >= job.gpus_per_replica):
        taken[node] = min(lacking, gpus - gpus % job.gpus_per_replica)
        if not (lacking := lacking - taken[node]):
            return taken
    return Counter()
