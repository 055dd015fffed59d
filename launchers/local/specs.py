"""What a replica is run with."""

from dataclasses import dataclass
from typing import Any

from launchers.journal import Stay

OWNER = "owner"
FIRST_PORT, PORTS = 29_500, 2000
HOLD = ["sleep", "infinity"]


@dataclass(frozen=True)
class Site:
    jobs_as: str
    """A Unix user, `owner` for the one with each job's owner's name, or empty for the launcher's own."""
    workdir: str
    """Where each job gets a folder. Empty for `tranche-jobs` in its user's home."""
    cluster: str
    """It keeps the folders of different clusters apart."""


def spec_of(stay: Stay, rank: int, site: Site) -> dict[str, Any]:
    """A job without a command only holds its GPUs, for its owner to connect to."""
    job, nodes = stay.decision.job, stay.decision.nodes
    address = nodes[0] if len(set(nodes)) > 1 else "127.0.0.1"
    meeting = {"MASTER_ADDR": address, "MASTER_PORT": FIRST_PORT + stay.attempt % PORTS, "NODE_RANK": rank}
    # torchrun reads its options from PET_*. A program that is run without it is one rank for each replica.
    for_torchrun = meeting | {"NNODES": job.replicas, "NPROC_PER_NODE": job.gpus_per_replica}
    given = {
        **meeting,
        **{f"PET_{name}": value for name, value in for_torchrun.items()},
        "RANK": rank,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": job.replicas,
        "CUDA_VISIBLE_DEVICES": ",".join(stay.handle["gpus"][rank]),
        "TRANCHE_JOB": job.id,
        "TRANCHE_ATTEMPT": stay.attempt,
    }
    return {
        "command": job.command or HOLD,
        "environment": {"PYTHONUNBUFFERED": "1"}
        | job.environment
        | {name: str(value) for name, value in given.items()},
        "user": job.owner if site.jobs_as == OWNER else site.jobs_as,
        "is_owner": site.jobs_as == OWNER,
        "workdir": site.workdir,
        "job_folder": f"{site.cluster}/job-{job.id}",
    }
