"""The nodes that Slurm would give a job, and what it would have on each: the fewest that can hold it.

squeue's own count for a waiting job is a guess, which is too high in some versions and too low in others.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from launchers.slurm.jobs import SlurmJob
from launchers.slurm.nodes import SlurmNode, Unsupported


class JobShape(NamedTuple):
    replicas: int
    gpus: int
    """On each node, like the rest. What does not divide evenly is rounded up."""
    cpus: int
    memory_mib: int

    def fits(self, node: SlurmNode) -> bool:
        has_memory = self.memory_mib <= (node.report.memory_mib or self.memory_mib)
        return self.gpus <= node.report.gpus and self.cpus <= (node.cpus or self.cpus) and has_memory


def shape_of(job: SlurmJob, nodes: Sequence[SlurmNode], *, shares_memory: bool) -> JobShape:
    """`nodes` are those that it may have."""
    least = max(job.node_count, ceil(job.tasks / job.tasks_per_node) if job.tasks_per_node else 1)
    threads = min(node.threads_per_core for node in nodes)
    for replicas in range(least, len(nodes) + 1):
        shape = _spread_over(job, replicas, threads, shares_memory)
        if len(fitting := list(filter(shape.fits, nodes))) >= replicas:
            return _with_whole_nodes(job, shape, fitting, shares_memory)
    raise Unsupported(f"The {len(nodes)} nodes with GPUs that it may have cannot hold its GPUs, CPUs and memory.")


def _spread_over(job: SlurmJob, replicas: int, threads: int, shares_memory: bool) -> JobShape:
    """It takes whole cores of so many `threads`, however few of those it uses."""
    tasks = ceil(job.tasks / replicas)
    per_node, per_task = job.gpus // job.node_count, job.gpus // job.tasks
    gpus = {"node": per_node, "task": per_task * tasks}.get(job.gpus_asked_per, ceil(job.gpus / replicas))
    cpus = max(ceil(job.cpus / job.tasks) * tasks, job.cpus_per_gpu * gpus)
    used_threads = min(job.threads_per_core or threads, threads)
    cores = ceil(cpus / used_threads)
    if job.memory_mib_per_gpu:
        memory_mib = job.memory_mib_per_gpu * gpus
    else:
        memory_mib = job.least_memory_mib * (cores * used_threads if job.is_memory_per_cpu else 1)
    return JobShape(replicas, gpus, cores * threads, memory_mib if shares_memory else 0)


def _with_whole_nodes(job: SlurmJob, shape: JobShape, fitting: list[SlurmNode], shares_memory: bool) -> JobShape:
    """For --exclusive, and for --mem=0, which is all of a node's memory."""
    if job.is_exclusive:
        sizes = sorted(node.report.gpus for node in fitting)
        gpus = next((size for size in sizes if sizes.count(size) >= shape.replicas), sizes[0])
        fitting = [node for node in fitting if node.report.gpus == gpus]
        shape = shape._replace(gpus=gpus, cpus=min(node.cpus for node in fitting))
    if shares_memory and not shape.memory_mib:
        shape = shape._replace(memory_mib=min(node.report.memory_mib or 0 for node in fitting))
    return shape
