"""The GPU jobs that run in Slurm without Tranche."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from formats.errors import UnreadableFile
from formats.slurm.fractional_gpus import GpuSize, size_of
from launchers.protocol import Use, moment
from launchers.slurm.job_requests import payer
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.nodes import SlurmNode


def uses_of(jobs: Iterable[SlurmJob], nodes: Mapping[str, SlurmNode], now_s: int) -> list[Use]:
    """A job that is leaving its nodes may not list them all, and is left as it was last seen until it has left."""
    return [
        Use(
            key=job.run_key,
            payer=payer(job),
            gpus=size.gpus,
            started_at=moment(job.started_s),
            until=moment(max(job.started_s, job.ended_s if job.has_ended else now_s)),
            has_ended=job.has_ended,
            name=job.name,
            replicas=len(job.nodes),
            submitted_at=moment(min(job.submitted_s, job.started_s)),
            gpu_share=size.gpu_share,
        )
        for job in jobs
        if job.started_s and not job.is_leaving and (size := _size(job, nodes)).gpus
    ]


def foreign_gpus(jobs: Iterable[SlurmJob], nodes: Mapping[str, SlurmNode]) -> Counter[str]:
    held = Counter[str]()
    for job in jobs:
        if not job.has_ended:
            held.update(_gpus_by_node(job, nodes))
    return held


def _size(job: SlurmJob, nodes: Mapping[str, SlurmNode]) -> GpuSize:
    gpus, (resources, times) = _gpus_by_node(job, nodes).total(), job.gres
    node_parts = next((nodes[name].report.gpu_parts for name in job.nodes if name in nodes), {})
    # A user has written what the job asks for, and one job must not make the whole listing unreadable.
    with suppress(UnreadableFile):
        if resources and not (job.is_exclusive and gpus) and (size := size_of(resources, node_parts, times)):
            return size
    return GpuSize(gpus, node_parts.get("gpu", 1))


def _gpus_by_node(job: SlurmJob, nodes: Mapping[str, SlurmNode]) -> Counter[str]:
    """squeue gives only the total, which is taken to be spread evenly."""
    if job.is_exclusive:
        return Counter({name: nodes[name].report.gpus for name in job.nodes if name in nodes})
    each, more = divmod(job.gpus, max(job.node_count, len(job.nodes)))
    return Counter({name: each + (position < more) for position, name in enumerate(job.nodes)})
