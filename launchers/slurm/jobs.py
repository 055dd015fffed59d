"""A job in Slurm."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from launchers.slurm.stamps import AdminComment
from tranche.reports import slurm_mark

WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"}
ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL"),
    *("PREEMPTED", "DEADLINE", "OUT_OF_MEMORY", "REVOKED", "LAUNCH_FAILED", "RECONFIG_FAIL"),
}


@dataclass(frozen=True, slots=True)
class SlurmJob:
    """A job, or one task of an array. Times are epoch seconds, and 0 if Slurm has none."""

    id: str
    raw_id: str
    """The tasks of an array share one until Slurm has to tell them apart."""
    state: str
    reason: str
    is_held: bool
    stamp: AdminComment | None
    user: str
    uid: str
    gid: str
    """It differs from its user's own after `newgrp`."""
    account: str
    qos: str
    partitions: str
    name: str
    comment: str
    mark: str
    """`held` or `changed`, which the submit plugin adds to the comment when its owner does so."""
    submitted_s: int
    eligible_s: int
    started_s: int
    ended_s: int
    restarts: int
    exit_code: int | None
    time_limit_s: int | None
    least_time_s: int | None
    """Its --time-min, down to which Slurm may cut its limit."""
    node_count: int
    """While it waits, the fewest that it asks for."""
    tasks: int
    tasks_per_node: int
    cpus: int
    cpus_per_gpu: int
    threads_per_core: int
    """How many it uses, as with --hint=nomultithread. 0 for all."""
    memory_mib: int
    least_memory_mib: int
    """For each node or each CPU."""
    memory_mib_per_gpu: int
    gpus: int
    gpus_asked_per: str
    """`node`, `job`, `task` or `socket`."""
    gpu_type: str
    gres: tuple[str, int]
    """Its resources if they name parts of GPUs, and how many times it has them."""
    is_exclusive: bool
    dependency: str
    reservation: str
    licences: str
    constraint: str
    asked_nodes: str
    excluded_nodes: str | None
    """None where squeue is too old to list them with the rest."""
    nodes: tuple[str, ...]
    can_requeue: bool
    leader: str
    """In a heterogeneous job, the id of its first component."""
    offset: int
    followers: tuple["SlurmJob", ...] = ()
    """The other components of the heterogeneous job that it leads. Its sizes and nodes are its own alone."""

    @property
    def components(self) -> tuple["SlurmJob", ...]:
        return self, *self.followers

    @property
    def gpu_components(self) -> list["SlurmJob"]:
        return [each for each in self.components if each.gpus]

    @property
    def component_address(self) -> str:
        """What `scontrol` calls it alone. A leader's id stands for all components."""
        return f"{self.id}+0" if self.followers else self.id

    @property
    def raw_ids(self) -> str:
        return ",".join(each.raw_id for each in self.components)

    @property
    def key(self) -> str:
        return f"{self.id}@{self.stamp.number}" if self.stamp else ""

    @property
    def array(self) -> str:
        return self.id.rpartition("_")[0]

    @property
    def run_key(self) -> str:
        """The same as an import from `sacct` gives this run."""
        return f"{self.raw_id}@{self.started_s}"

    @property
    def shortest_limit_s(self) -> int | None:
        """With which Slurm would start it."""
        return self.least_time_s or self.time_limit_s

    @property
    def is_memory_per_cpu(self) -> bool:
        return self.memory_mib != self.least_memory_mib * self.node_count

    @property
    def is_waiting(self) -> bool:
        return self.state in WAITING

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_leaving(self) -> bool:
        """Until it has left its nodes, Slurm does not say how it has ended or whether it is requeued."""
        return self.state in ("COMPLETING", "STAGE_OUT")

    @property
    def is_running(self) -> bool:
        return not (self.is_waiting or self.has_ended or self.is_leaving)

    @property
    def says_done(self) -> bool:
        return self.reported_s("done") >= self.started_s

    def reported_s(self, report: str) -> int:
        """When it last wrote `checkpoint` or `done` into its comment."""
        return max(map(int, slurm_mark(report).findall(self.comment)), default=0)


def with_followers(listed: Mapping[str, SlurmJob]) -> dict[str, SlurmJob]:
    """Each heterogeneous job as one, under its leader's id."""
    jobs = dict(listed)
    for job in sorted((job for job in listed.values() if job.offset), key=lambda job: job.offset):
        if leader := jobs.get(job.leader):
            del jobs[job.id]
            has_not_left = not leader.is_running and (job.is_leaving or (leader.has_ended and job.is_running))
            jobs[leader.id] = replace(
                leader,
                followers=(*leader.followers, job),
                state="COMPLETING" if has_not_left else leader.state,
                is_held=leader.is_held and job.is_held,
                mark=leader.mark or job.mark,
            )
    return jobs


def by_record(jobs: Iterable[SlurmJob]) -> list[list[SlurmJob]]:
    """Each is one job, or those tasks of an array that are still one record in Slurm."""
    records: dict[str, list[SlurmJob]] = {}
    for job in jobs:
        records.setdefault(job.raw_id, []).append(job)
    return list(records.values())


def address_of(tasks: Sequence[SlurmJob]) -> str:
    """What `scontrol` calls the jobs of one record."""
    if len(tasks) == 1:
        return tasks[0].id
    indexes = enumerate(sorted(int(task.id.partition("_")[2]) for task in tasks))
    runs = [[index for _, index in run] for _, run in groupby(indexes, key=lambda each: each[1] - each[0])]
    return f"{tasks[0].array}_[{','.join(f'{run[0]}-{run[-1]}' for run in runs)}]"
