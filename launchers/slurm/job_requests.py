"""What a Slurm job asks of Tranche, and whether it is ready to ask."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from launchers.protocol import Arrival, Payer, ScopeKind
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.nodes import Need, SlurmNode, Unsupported, suited

CLASSES = ("batch", "free", "debug", "session")
_OPTIONS = re.compile(r"(?<!\S)tranche:(\S*)")
_DEPENDENCY = re.compile(r"(afterok|afternotok|afterany):(\d+(?:_\d+)?)\(unfulfilled\)")


@dataclass(frozen=True, slots=True)
class SlurmRequest:
    arrival: Arrival
    needs: tuple[Need, ...]
    """Each has a label, which the inventory puts on the nodes that meet it."""


def label(need: Need) -> str:
    return "slurm/{}:{}".format(*need)


def payer(job: SlurmJob) -> Payer:
    options = dict(word.partition("=")[::2] for word in _words(job))
    return Payer(ScopeKind.ACCOUNT, job.account, job.user, options.get("project", "").replace("\0", ""))


def request_of(job: SlurmJob, asked_nodes: str, gpu_nodes: Sequence[SlurmNode]) -> SlurmRequest:
    if job.is_heterogeneous:
        raise Unsupported("Tranche does not start heterogeneous jobs.")
    if not job.gpus or job.gpus_asked_per == "socket":
        raise Unsupported("Say how many GPUs it needs, with --gres, --gpus, --gpus-per-node or --gpus-per-task.")
    asked = {
        "partition": job.partitions,
        "gpu-type": job.gpu_type,
        "constraint": job.constraint,
        "nodelist": asked_nodes,
        "exclude": job.excluded_nodes,
    }
    needs = [(kind, value) for kind, value in asked.items() if value]
    if not (sizes := {node.report.gpus for node in suited(gpu_nodes, needs)}):
        raise Unsupported(f"No node with GPUs has {', '.join(' '.join(need) for need in needs)}.")
    replicas, gpus = _shape(job, sizes)
    if job.is_exclusive:
        needs.append(("gpus", str(gpus)))
    job_class, priority = _class_and_priority(job)
    # A job with labels is harder to place, so it gets none that every node has.
    needs = [need for need in needs if not all(node.meets(need) for node in gpu_nodes)]
    arrival = Arrival(
        key=job.key,
        payer=payer(job),
        name=job.name,
        job_class=job_class,
        replicas=replicas,
        gpus_per_replica=gpus,
        one_per_node=replicas > 1,
        min_runtime_s=0 if job_class == "free" else job.min_runtime_s or None,
        priority=priority,
        resumable=job.can_requeue,
        cpu_millis=1000 * max(ceil(job.cpus / replicas), job.cpus_per_gpu * gpus),
        memory_mib=ceil(job.memory_mib / replicas),
        labels={label(need): "true" for need in needs},
    )
    return SlurmRequest(arrival, tuple(needs))


def eligible(
    waiting: Iterable[SlurmJob], jobs: Mapping[str, SlurmJob], placed: Collection[str], throttles: Mapping[str, int]
) -> Iterator[SlurmJob]:
    """The jobs that no dependency or array limit holds back. `placed` has the ids of jobs with an attempt."""
    running = {job.id for job in jobs.values() if job.is_running}
    active = Counter(job_id.partition("_")[0] for job_id in {*placed, *running})
    for job in sorted(waiting, key=lambda job: [int(part) for part in job.id.split("_")]):
        array = job.id.partition("_")[0]
        if _is_independent(job, jobs, placed) and not 0 < throttles.get(array, 0) <= active[array]:
            active[array] += 1
            yield job


def _is_independent(job: SlurmJob, jobs: Mapping[str, SlurmJob], placed: Collection[str]) -> bool:
    """Slurm looks at a held job's dependencies only once a minute, so the plain ones are worked out here."""

    def is_met(dependency: str) -> bool:
        found = _DEPENDENCY.fullmatch(dependency)
        if not found or not (other := jobs.get(found[2])) or not other.has_ended or other.id in placed:
            return False
        return found[1] == "afterany" or (found[1] == "afterok") == (other.state == "COMPLETED")

    return not job.dependency or any(all(map(is_met, each.split(","))) for each in job.dependency.split("?"))


def _shape(job: SlurmJob, sizes: set[int]) -> tuple[int, int]:
    """The number of nodes, and the GPUs on each."""
    replicas = job.node_count
    if job.gpus_asked_per != "node" and replicas == 1:
        replicas = ceil(job.gpus / max(sizes))
    if job.gpus % replicas or (job.gpus_asked_per == "task" and job.tasks % replicas):
        raise Unsupported(f"Its {job.gpus} GPUs cannot be spread evenly over {replicas} nodes.")
    gpus = job.gpus // replicas
    if job.is_exclusive:
        return replicas, min((size for size in sizes if size >= gpus), default=gpus)
    return replicas, gpus


def _class_and_priority(job: SlurmJob) -> tuple[str, int]:
    job_class, priority = "", 0
    for word in _words(job):
        if word in CLASSES:
            job_class = word
        elif found := re.fullmatch(r"priority=(-?[0-9]{1,9})", word):
            priority = int(found[1])
        elif not word.startswith("project="):
            raise Unsupported(f"After tranche: its comment may have {', '.join(CLASSES)}, priority=N and project=NAME.")
    return job_class, priority


def _words(job: SlurmJob) -> list[str]:
    return [word for options in _OPTIONS.findall(job.comment) for word in options.split(",")]
