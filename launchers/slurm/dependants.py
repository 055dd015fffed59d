"""Keeping a preempted job's dependants waiting.

A job that leaves on notice ends before it can be requeued. Slurm would then take a dependency on it as met or failed,
for good. So its dependants are held from before the signal, and get their dependencies back once it is in the queue.

Slurm also keeps the worst exit status that any task of an array has ever had. So whatever asks how a whole array has
ended stays held until it has, and is then told to go by one of its tasks, unless a task has really failed.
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
_OUTCOME_OF_ARRAYS = re.compile(r"after(?:not)?ok((?::[\d_*]+)+)")

log = logging.getLogger(__name__)


class Dependants:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._guarded: dict[str, dict[str, Any]] = journal.recall("slurm dependants", {})
        """By job: its `dependency`, the leaving jobs that it `waits_for`, and whether it `needs_release`."""
        self._arrays: dict[str, list[str]] = journal.recall("slurm arrays", {"interrupted": [], "failed": []})

    def guard(self, jobs: Mapping[str, SlurmJob], leaving: Collection[str]) -> set[str]:
        """`leaving` has the ids of the jobs that may yet exit and be requeued.

        Returns those of the jobs whose dependencies in this listing cannot be trusted.
        """
        self._note_arrays(jobs, leaving)
        unfinished = {job.array for job in jobs.values() if not job.has_ended or job.id in leaving}
        unsettled = unfinished.intersection(self._arrays["interrupted"])
        self._hold_dependants_of([jobs[job_id] for job_id in leaving if job_id in jobs], unsettled, jobs)
        guarded = set(self._guarded)
        awaited = {*leaving, *(f"{array}_*" for array in unsettled)}
        done = [job_id for job_id, known in self._guarded.items() if awaited.isdisjoint(known["waits_for"])]
        for tasks in by_record(jobs[job_id] for job_id in done if job_id in jobs and jobs[job_id].is_waiting):
            self._restore(tasks, jobs)
        if done:
            self._save({job_id: known for job_id, known in self._guarded.items() if job_id not in done})
        return guarded

    def _note_arrays(self, jobs: Mapping[str, SlurmJob], leaving: Collection[str]) -> None:
        tasks = [job for job in jobs.values() if job.array and job.stamp]
        failed = {job.array for job in tasks if job.has_ended and job.state != "COMPLETED" and job.id not in leaving}
        found = {"interrupted": {job.array for job in tasks if job.id in leaving}, "failed": failed}
        listed = {job.array for job in tasks}
        arrays = {kind: sorted(listed & found[kind].union(known)) for kind, known in self._arrays.items()}
        if arrays != self._arrays:
            self._arrays = arrays
            self._journal.note("slurm arrays", arrays)

    def _hold_dependants_of(self, leaving: Sequence[SlurmJob], arrays: set[str], jobs: Mapping[str, SlurmJob]) -> None:
        guarded = dict(self._guarded)
        for job in (job for job in jobs.values() if (leaving or arrays) and job.is_waiting and job.dependency):
            known = guarded.get(
                job.id, {"waits_for": [], "needs_release": not (job.is_held or job.gpu_components or job.stamp)}
            )
            named = ":".join(_OUTCOME_OF_ARRAYS.findall(job.dependency)).split(":")
            whole = {f"{array}_*" for array in arrays}.intersection(named)
            if parents := whole | {each.id for each in leaving if _depends(job, each)}:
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

    def _restore(self, tasks: Sequence[SlurmJob], jobs: Mapping[str, SlurmJob]) -> None:
        known, address = self._guarded[tasks[0].id], address_of(tasks)
        dependency = known["dependency"]
        for whole in known["waits_for"]:
            if whole.endswith("_*") and (array := whole.removesuffix("_*")) not in self._arrays["failed"]:
                task = next((job.id for job in jobs.values() if job.array == array), whole)
                dependency = dependency.replace(f":{whole}", f":{task}")
        if _try("update", f"JobId={address}", f"Dependency={dependency}") and known["needs_release"]:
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
