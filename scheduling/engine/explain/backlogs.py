"""The work that stands between a waiting job and its start. `scheduling.analytics.start_ranges` makes times of it."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from scheduling.engine.explain.blockers import Blockers
from scheduling.engine.fairshare.accounts import AccountUsage
from scheduling.engine.fairshare.order import Line
from scheduling.engine.jobs import PendingJob, Stage
from scheduling.engine.records import Job, JobId, Seconds
from scheduling.engine.state import State

WorkBySize = Mapping[int, int]
"""By the GPUs of a job: GPU-seconds of protection in a project's charged line, and GPUs in its free one."""


@dataclass(frozen=True, slots=True)
class Backlog:
    job: Job
    not_before: Seconds
    """The end of a back-off, a window or saving up. Now, if there is none."""
    protected_s: Seconds
    """From then until enough of the cluster is out of protection."""
    queued_s: Seconds = 0
    """How long the charged work ahead of it is protected for, on the GPUs that its project can count on."""
    free_gpus_ahead: int = 0
    ranks_last: bool = False
    """Its project has no hours left, so all other charged work goes first."""


def with_job(work: WorkBySize, pending: PendingJob) -> WorkBySize:
    return {**work, pending.gpus: work.get(pending.gpus, 0) + pending.gpus * max(pending.protection_s, 1)}


def budgeted_work_s(state: State) -> float:
    """How long the waiting jobs of projects that have hours left would be protected for, on the whole cluster."""
    lanes = (lane for lane in state.pending.charged_queue.lanes() if not _ranks_last(lane[0].project))
    work = sum(pending.gpus * pending.protection_s for lane in lanes for pending in lane)
    return work / max(state.fleet.healthy_gpus, 1)


def _ranks_last(project: AccountUsage) -> bool:
    return project.yields or not project.entitled_gpus


class Backlogs:
    def __init__(self, state: State, budgeted_s: float) -> None:
        self._state, self._blockers, self._budgeted_s = state, Blockers(state), budgeted_s

    def of_jobs(self, jobs: Collection[JobId]) -> dict[JobId, Backlog]:
        """It leaves out jobs with a hold or a promise, and those whose start nobody can tell."""
        state, lines = self._state, dict[tuple[AccountUsage, bool], set[JobId]]()
        for job in set(jobs) - state.reservations.holds.keys() - state.reservations.promises.keys():
            if pending := state.pending.jobs.get(job):
                lines.setdefault((pending.project, pending.free), set()).add(job)
        found = (self.of(*each) for line, wanted in lines.items() for each in self._walk(*line, wanted))
        return {backlog.job.id: backlog for backlog in found if backlog}

    def of(self, pending: PendingJob, ahead: WorkBySize) -> Backlog | None:
        """Larger jobs ahead do not count, since one that does not fit holds nobody up."""
        if (not_before := self._blockers.not_before(pending)) is None:
            return None
        protected_s = max(0, self._unprotected_at(pending.gpus) - not_before)
        work, project = sum(amount for gpus, amount in ahead.items() if gpus <= pending.gpus), pending.project
        if pending.free:
            return Backlog(pending.job, not_before, protected_s, free_gpus_ahead=work)
        queued_s = work / (max(project.held_gpus, project.entitled_gpus) + pending.gpus)
        queued_s += self._budgeted_s if _ranks_last(project) else 0
        return Backlog(pending.job, not_before, protected_s, round(queued_s), ranks_last=_ranks_last(project))

    def _walk(self, project: AccountUsage, free: bool, wanted: set[JobId]) -> Iterator[tuple[PendingJob, WorkBySize]]:
        """The wanted jobs of one line, each with the work ahead of it. Those that are backing off come last."""
        waiting, people = self._state.pending, self._state.people.copy()
        work: WorkBySize = {}
        for queue in (waiting.free_queue,) if free else (waiting.debug_queue, waiting.charged_queue):
            line = Line(queue.projects.get(project, {}), people, self._state.now)
            while wanted and (pending := line.next()):
                if pending.id in wanted:
                    wanted.remove(pending.id)
                    yield pending, work
                work = with_job(work, pending)
                people.count(pending.job, pending.gpus)
        yield from ((waiting.jobs[job], work) for job in wanted)

    def _unprotected_at(self, gpus: int) -> Seconds:
        ends, freed = self._protections
        lacking = gpus - self._state.fleet.healthy_gpus + freed[-1]
        return ends[min(bisect_left(freed, lacking), len(ends) - 1)]

    @cached_property
    def _protections(self) -> tuple[list[Seconds], list[int]]:
        """When protected jobs can be gone, and how many GPUs they have freed by each of those times."""
        now, runs = self._state.now, self._state.running.jobs.values()
        gone = [(now, 0), *sorted((run.gone_by(now), run.gpus) for run in runs if run.stage is Stage.PROTECTED)]
        return [moment for moment, _ in gone], list(accumulate(gpus for _, gpus in gone))
