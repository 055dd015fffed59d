"""Keeping a preempted job's dependants waiting.

A job that leaves on notice ends before it can be requeued. Slurm would then take a dependency on it as met or failed,
for good. So its dependants are held from before the signal, and get their dependencies back once it is in the queue.
"""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from launchers.journal import Journal
from launchers.slurm import commands
from launchers.slurm.commands import SlurmRefusal
from launchers.slurm.jobs import SlurmJob, address_of, by_record

_STATUS = re.compile(r"\(\w+\)")
_NAMED_JOB = re.compile(r":(\d+(?:_\d+)?)")

log = logging.getLogger(__name__)


class Dependants:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._guarded: dict[str, dict[str, Any]] = journal.recall("slurm dependants", {})
        """By job: its `dependency`, the leaving jobs that it `waits_for`, and whether it `needs_release`."""

    def guard(self, jobs: Mapping[str, SlurmJob], leaving: Collection[str]) -> set[str]:
        """`leaving` has the ids of the jobs that may yet exit and be requeued.

        Returns those of the jobs whose dependencies in this listing cannot be trusted.
        """
        self._hold_dependants_of([jobs[job_id] for job_id in leaving if job_id in jobs], jobs)
        guarded = set(self._guarded)
        done = [job_id for job_id, known in self._guarded.items() if not set(known["waits_for"]) & set(leaving)]
        for tasks in by_record(jobs[job_id] for job_id in done if job_id in jobs and jobs[job_id].is_waiting):
            self._restore(tasks)
        if done:
            self._save({job_id: known for job_id, known in self._guarded.items() if job_id not in done})
        return guarded

    def _hold_dependants_of(self, leaving: Sequence[SlurmJob], jobs: Mapping[str, SlurmJob]) -> None:
        guarded = dict(self._guarded)
        for job in (job for job in jobs.values() if leaving and job.is_waiting and job.dependency):
            known = guarded.get(job.id, {"waits_for": [], "needs_release": not (job.is_held or job.gpus or job.stamp)})
            if parents := {each.id for each in leaving if _depends(job, each)}:
                # Once one of them has ended, the listing no longer shows what the job's owner asked for.
                is_intact = all(each in jobs and jobs[each].is_running for each in known["waits_for"])
                dependency = _STATUS.sub("", job.dependency) if is_intact else known["dependency"]
                guarded[job.id] = known | {
                    "dependency": dependency,
                    "waits_for": sorted(parents.union(known["waits_for"])),
                }
        self._save(guarded)
        for tasks in by_record(job for job in map(jobs.get, guarded) if job and job.is_waiting and not job.is_held):
            _try("hold", address_of(tasks))

    def _restore(self, tasks: Sequence[SlurmJob]) -> None:
        known, address = self._guarded[tasks[0].id], address_of(tasks)
        if _try("update", f"JobId={address}", f"Dependency={known['dependency']}") and known["needs_release"]:
            _try("release", address)

    def _save(self, guarded: dict[str, dict[str, Any]]) -> None:
        if guarded != self._guarded:
            self._guarded = guarded
            self._journal.note("slurm dependants", guarded)


def _depends(job: SlurmJob, other: SlurmJob) -> bool:
    is_next_of_its_name = "singleton" in job.dependency and (job.user, job.name) == (other.user, other.name)
    return is_next_of_its_name or not {other.id, other.raw_id, other.array}.isdisjoint(
        _NAMED_JOB.findall(job.dependency)
    )


def _try(*words: str) -> bool:
    """One job that Slurm will not change, such as one that has just been cancelled, must not hold up the others."""
    try:
        commands.run("scontrol", *words)
    except SlurmRefusal as refusal:
        log.warning("A dependant of a preempted job: %s", refusal)
        return False
    return True
