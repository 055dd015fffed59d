"""The GPU jobs that wait in Slurm: keeping them held, offering them to Tranche, and telling their owners why not."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from formats.text import printable
from launchers.slurm import commands
from launchers.slurm.commands import SlurmRefusal
from launchers.slurm.job_requests import SlurmRequest, eligible, request_of
from launchers.slurm.jobs import AdminComment, SlurmJob, address_of, by_record
from launchers.slurm.nodes import SlurmNode, Unsupported
from launchers.slurm.remembered_jobs import JobMemory

REMARK_FOR_S = 50
"""A job that is still turned away hears so again sooner than this."""
TIDY_FOR_S = 0.5
REQUEUE_DELAY_S = 600
"""A begin time this soon after a requeue is Slurm's own."""

log = logging.getLogger(__name__)


class HeldJobs:
    def __init__(self, history: JobMemory) -> None:
        self._history = history
        self._remarks: dict[str, tuple[str, float]] = {}
        self._demands: dict[SlurmJob, SlurmRequest | str] = {}
        self._gpu_nodes: Sequence[SlurmNode] = ()

    def demands(
        self,
        jobs: Mapping[str, SlurmJob],
        placed: Mapping[str, str],
        nodes: Sequence[SlurmNode],
        throttles: Mapping[str, int],
        guarded: Collection[str],
    ) -> list[SlurmRequest]:
        """The requests of jobs that are ready or have an attempt. `placed` maps the latter's ids to their keys.

        The `guarded` jobs wait for one that is being preempted, whatever Slurm lists as their dependency.
        """
        gpu_nodes = [node for node in nodes if node.report.gpus]
        known = self._demands if gpu_nodes == self._gpu_nodes else {}
        ready = (job for job in jobs.values() if job.id not in placed and job.id not in guarded and self._is_ready(job))
        offered = [
            *(job for job_id, key in placed.items() if (job := jobs.get(job_id)) and job.key == key),
            *eligible(ready, jobs, placed, throttles),
        ]
        self._gpu_nodes = gpu_nodes
        self._demands = {job: known.get(job) or self._demand(job) for job in offered}
        for job, demand in self._demands.items():
            if isinstance(demand, str):
                self.turn_away(job, demand)
        return [demand for demand in self._demands.values() if isinstance(demand, SlurmRequest)]

    def turn_away(self, job: SlurmJob, reason: str) -> None:
        self._remarks[job.id] = printable(f"Not queued: {reason}")[:900].strip(), time.monotonic() + REMARK_FOR_S

    def tidy(self, jobs: Mapping[str, SlurmJob], placed: Collection[str]) -> bool:
        """Returns whether anything has changed. What there is no time for is left for the next listing."""
        now, has_changed = time.monotonic(), False
        self._remarks = {job_id: remark for job_id, remark in self._remarks.items() if now < remark[1]}
        waiting = (job for job in jobs.values() if job.is_waiting and (job.gpus or job.stamp) and job.id not in placed)
        for tasks in sorted(by_record(waiting), key=lambda tasks: tasks[0].is_held):
            if time.monotonic() > now + TIDY_FOR_S:
                break
            try:
                has_changed |= self._tidy(tasks)
            except SlurmRefusal as refusal:
                log.warning("Job %s: %s", tasks[0].id, refusal)
        return has_changed

    def renew(self, *tasks: SlurmJob) -> None:
        """Make it a new job to Tranche."""
        job = tasks[0]
        stamp = AdminComment(max(int(time.time()), job.stamp.number + 1 if job.stamp else 0))
        unmarked = {"Comment": job.comment} if job.mark == "changed" else {}
        commands.update(address_of(tasks), AdminComment=stamp, **unmarked)

    def _tidy(self, tasks: Sequence[SlurmJob]) -> bool:
        job, remark = tasks[0], next((self._remarks[task.id][0] for task in tasks if task.id in self._remarks), "")
        if not job.is_held:
            commands.run("scontrol", "hold", address_of(tasks))
        elif job.stamp is None:
            # It was submitted without the plugin. If its owner holds it, it is taken on once they let go.
            if job.reason == "JobHeldUser":
                return False
            commands.update(address_of(tasks), AdminComment=AdminComment(job.submitted_s))
        elif job.stamp.is_own:
            commands.run("scancel", job.id)
        elif job.mark == "changed" or self._history.has_ended(job):
            self.renew(*tasks)
        elif job.stamp.remark != remark:
            commands.update(address_of(tasks), AdminComment=replace(job.stamp, remark=remark))
        else:
            return False
        return True

    def _is_ready(self, job: SlurmJob) -> bool:
        if not (job.is_waiting and job.stamp) or job.stamp.is_own or job.mark or self._history.has_ended(job):
            return False
        return job.eligible_s <= max(time.time(), job.submitted_s + REQUEUE_DELAY_S if job.restarts else 0)

    def _demand(self, job: SlurmJob) -> SlurmRequest | str:
        try:
            return request_of(job, self._history.asked_nodes(job), self._gpu_nodes)
        except Unsupported as why:
            return str(why)
