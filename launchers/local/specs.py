"""What a replica is run with, and how its owner gets a shell beside it."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

from launchers.job_code import CHECKPOINT_DIR, cd_for_a_shell, in_its_code
from launchers.job_environment import HOLD, environment_of, meeting_of, tunnel_to
from launchers.journal import Stay

OWNER = "owner"


@dataclass(frozen=True)
class JobSettings:
    jobs_as: str
    """A Unix user, or `owner` for the one with each job's owner's name."""
    workdir: str
    """Where each job gets a folder. Empty for `tranche-jobs` in its user's home."""
    cluster: str
    """It keeps the folders of different clusters apart."""


def spec_of(stay: Stay, rank: int, site: JobSettings) -> dict[str, Any]:
    """A job without a command only holds its GPUs, for its owner to connect to."""
    job, nodes = stay.decision.job, stay.decision.nodes
    addresses = nodes if len(set(nodes)) > 1 else ["127.0.0.1"] * len(nodes)
    given = meeting_of(stay.decision, rank, addresses) | _visible_gpus(stay, rank)
    # It reports by its checkpoint file, and other jobs of the same Unix user could read a token.
    variables = environment_of(replace(stay.decision, attempt_token=""))
    return {
        "command": in_its_code(job, job.roles_by_rank[rank].command, ".") or HOLD,
        "environment": {"PYTHONUNBUFFERED": "1"} | variables | given,
        "user": job.owner if site.jobs_as == OWNER else site.jobs_as,
        "is_owner": site.jobs_as == OWNER,
        "workdir": site.workdir,
        "job_folder": f"{site.cluster}/{job.folder_name}",
        "done_file": f".done-{stay.attempt}-{rank}",
    }


def connect_command(stay: Stay, started: dict[str, Any]) -> str:
    return tunnel_to(stay.decision) if stay.decision.job.app else _shell_beside(stay, started)


def _shell_beside(stay: Stay, started: dict[str, Any]) -> str:
    """A command for a shell with the first replica's GPUs. It is hung up on when that replica's keeper has gone."""
    watch = f"(while [ -d /proc/{started['keeper']} -a -d /proc/$$ ]; do sleep 1; done; kill -HUP $$) >/dev/null 2>&1"
    job, folder = stay.decision.job, started["workdir"]
    variables = map(
        "=".join, (_visible_gpus(stay, 0) | {"TRANCHE_JOB_ID": str(job.id), CHECKPOINT_DIR: folder}).items()
    )
    there = f"{cd_for_a_shell(job, folder)}; {watch} & exec env {shlex.join(variables)} ${{SHELL:-sh}} -l"
    return shlex.join(["ssh", "-t", stay.decision.nodes[0], there])


def _visible_gpus(stay: Stay, rank: int) -> dict[str, str]:
    """By index, since vLLM and DeepSpeed fail on UUIDs. `nvidia-smi` counts in the bus's order, and so must CUDA."""
    # A journal of 0.1.0 has only the UUIDs.
    indexes = stay.handle.get("indexes", stay.handle["gpus"])[rank]
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(indexes)}
