"""What has to be remembered of a Slurm job from one attempt to the next, for as long as Slurm lists it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from formats.errors import UnreadableFile
from formats.slurm.hostlist import expand_hostlist
from launchers.journal import Journal
from launchers.slurm.jobs import SlurmJob


class JobMemory:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._jobs: dict[str, dict[str, Any]] = journal.recall("slurm jobs", {})

    def keep_up_with(self, jobs: Mapping[str, SlurmJob]) -> None:
        if not self._jobs.keys() <= jobs.keys():
            self._jobs = {job_id: known for job_id, known in self._jobs.items() if job_id in jobs}
            self._journal.note("slurm jobs", self._jobs)

    def note_release(self, job: SlurmJob, nodes: Sequence[str]) -> None:
        asked = self.as_asked(job)
        # The nodes before are kept too, in case Slurm never hears of these.
        before = [_sorted_hosts(job.asked_nodes)] if asked.asked_nodes != job.asked_nodes else []
        self._note(job.id, asked=asked.asked_nodes, partitions=asked.partitions, given=[*before, sorted(nodes)])

    def note_exclusions(self, asked: SlurmJob, given: Mapping[str, str]) -> None:
        """For a heterogeneous job. Earlier lists are kept too, since an older Slurm is asked for them only once."""
        before = self._jobs.get(asked.id, {}).get("exclusions", {})
        known = {
            each.id: {**before.get(each.id, {}), _digest(given[each.id]): each.excluded_nodes or ""}
            for each in asked.components
        }
        self._note(asked.id, exclusions=known)

    def as_asked(self, job: SlurmJob) -> SlurmJob:
        """With its owner's --nodelist, --exclude and --partition, which a release overwrites."""
        if "exclusions" in (known := self._jobs.get(job.id, {})):
            leader, *followers = (_with_own_exclusion(each, known["exclusions"][each.id]) for each in job.components)
            return replace(leader, followers=tuple(followers))
        if "given" not in known:
            return job
        nodes = known["asked"] if _sorted_hosts(job.asked_nodes) in known["given"] else job.asked_nodes
        partitions = known.get("partitions", "")
        is_narrowed = job.partitions in partitions.split(",")
        return replace(job, asked_nodes=nodes, partitions=partitions if is_narrowed else job.partitions)

    def note_run(self, job: SlurmJob) -> None:
        self._note(job.id, run=job.run_key)

    def has_started(self, job: SlurmJob) -> bool:
        """Whether Tranche started the run that is listed."""
        return self._jobs.get(job.id, {}).get("run") == job.run_key

    def note_end(self, job_id: str, key: str) -> None:
        self._note(job_id, ended=key)

    def has_ended(self, job: SlurmJob) -> bool:
        """Whether it has come to its own end under the key that it has."""
        return self._jobs.get(job.id, {}).get("ended") == job.key

    def _note(self, job_id: str, **facts: object) -> None:
        self._jobs.setdefault(job_id, {}).update(facts)
        self._journal.note("slurm jobs", self._jobs)


def _with_own_exclusion(component: SlurmJob, asked_by_given: Mapping[str, str]) -> SlurmJob:
    listed = component.excluded_nodes or ""
    return replace(component, excluded_nodes=asked_by_given.get(_digest(listed), listed))


def _digest(hostlist: str) -> str:
    return hashlib.sha256(",".join(sorted(set(_sorted_hosts(hostlist)))).encode()).hexdigest()[:16]


def _sorted_hosts(hostlist: str) -> list[str]:
    try:
        return sorted(expand_hostlist(hostlist))
    except UnreadableFile:
        return []
