"""When waiting jobs are expected to start."""

from collections import Counter
from heapq import heapify, heappop, heappush

from scheduling.engine.jobs import PendingJob, Stage
from scheduling.engine.policy import MINUTE
from scheduling.engine.records import Seconds
from scheduling.engine.state import State

_SHORTEST_GUESS_S = 10 * MINUTE


class QueueEstimator:
    """Estimated starts, by dealing out GPUs in queue order as they are expected to come free.

    A job is expected to stay for its protection. One that has outlived it is expected to run as long again.
    """

    def __init__(self, state: State) -> None:
        now = state.now
        expected: Counter[Seconds] = Counter()
        for node in state.fleet.healthy:
            gpus = node.spec.gpus - node.spec.foreign_gpus
            for run in node.runs.values():
                stays = run.stage is Stage.UNPROTECTED and not run.free
                moment = max(run.gone_by(now), 2 * now - run.started_at if stays else now)
                expected[moment] += run.replicas[node] * run.job.gpus_per_replica
                gpus -= run.replicas[node] * run.job.gpus_per_replica
            expected[now] += max(gpus, 0)
        self._state = state
        self._gpus = sum(expected.values())
        self._coming_free = list(expected.items())
        heapify(self._coming_free)

    def start_of(self, pending: PendingJob) -> Seconds | None:
        """Ask for each job in order."""
        if pending.gpus > self._gpus or (not pending.free and not pending.project.may_be_charged):
            return None
        moment, missing = self._state.now, pending.gpus
        while missing > 0:
            moment, gpus = heappop(self._coming_free)
            missing -= gpus
        if missing:
            heappush(self._coming_free, (moment, -missing))
        heappush(self._coming_free, (moment + max(pending.span_s, _SHORTEST_GUESS_S), pending.gpus))
        return moment

    def left_over(self) -> list[tuple[Seconds, int]]:
        """When how many GPUs come free after that."""
        return sorted(self._coming_free)
