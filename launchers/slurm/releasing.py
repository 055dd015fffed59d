"""Releasing a held job onto the nodes that Tranche has chosen."""

from contextlib import suppress
from math import ceil

from launchers.protocol import Decision
from launchers.slurm import commands
from launchers.slurm.commands import SlurmRefusal
from launchers.slurm.jobs import SlurmJob
from launchers.slurm.site import Site
from launchers.slurm.stamps import AdminComment

FIRST_IN_LINE = 2**31
"""A priority, so that a released job does not wait behind the jobs that Slurm schedules itself."""


def release(job: SlurmJob, decision: Decision, site: Site, stamp: AdminComment | None) -> None:
    """`job` is as its owner has asked for it. It must be held: on a job that runs, these changes would be a resize."""
    # Without a new start time, a requeued job waits two minutes.
    terms: dict[str, object] = {"StartTime": "now", "AdminComment": stamp}
    commands.update(job.id, **terms, **(_placement(job, decision, site) if decision.job.key else {}))
    commands.run("scontrol", "release", job.id)
    with suppress(SlurmRefusal):
        commands.update(job.id, Priority=FIRST_IN_LINE)


def _placement(job: SlurmJob, decision: Decision, site: Site) -> dict[str, object]:
    work, nodes = decision.job, list(dict.fromkeys(decision.nodes))
    if len(nodes) < work.replicas:
        raise SlurmRefusal("Slurm cannot run two of a job's nodes on one.")
    terms: dict[str, object] = {"ReqNodeList": ",".join(nodes), "NumNodes": f"{len(nodes)}-{len(nodes)}"}
    if len(asked := job.partitions.split(",")) > 1:
        # Slurm tries only the first at once, and leaves the others to backfill.
        least_s = job.shortest_limit_s or 0
        usable = [each for each in site.partitions_with(nodes) if each.name in asked and least_s <= each.longest_s]
        usable.sort(key=lambda each: (each.is_closed_to(job.account), asked.index(each.name)))
        terms["Partition"] = usable[0].name if usable else job.partitions
    if len(nodes) > 1 and job.gpus_asked_per == "job":
        # Slurm would fill the first node and give the last what is left.
        terms["TresPerJob"] = ""
        terms["Gres"] = ":".join(filter(None, ["gpu", job.gpu_type, str(work.gpus_per_replica)]))
    elif len(nodes) > 1 and job.gpus_asked_per == "task":
        terms["TasksPerNode"] = ceil(job.tasks / len(nodes))
    return terms
