"""The environment of a job that was submitted to Tranche, on any kind of cluster."""

from launchers.protocol import Decision

FIRST_PORT, PORTS = 29_500, 2000
ATTEMPT_TOKEN = "TRANCHE_ATTEMPT_TOKEN"
FOR_EVER_S = 2**31 - 1
HOLD = ["sh", "-c", f"trap '' TERM; exec sleep {FOR_EVER_S}"]
"""Stands in for a command. It outlasts its notice, so that whoever is connected has the GPUs to the end."""


def environment_of(decision: Decision) -> dict[str, str]:
    """A job may set the defaults itself, such as another address for the server than its launcher uses."""
    token = {ATTEMPT_TOKEN: decision.attempt_token} if decision.attempt_token else {}
    # Otherwise torchrun kills its workers 30 s after a signal, however long the notice is.
    defaults = {"TRANCHE_URL": decision.url, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(decision.notice_s)}
    return defaults | decision.job.environment | identity_of(decision) | token


def identity_of(decision: Decision) -> dict[str, str]:
    return {"TRANCHE_JOB_ID": str(decision.job.id), "TRANCHE_ATTEMPT": str(decision.attempt)}


def rendezvous(decision: Decision, rank: int | str, address: str) -> dict[str, str]:
    """How a replica finds the first, which is at `address`."""
    job = decision.job
    meeting = {"MASTER_ADDR": address, "MASTER_PORT": FIRST_PORT + decision.attempt % PORTS, "NODE_RANK": rank}
    # torchrun reads its options from PET_*. A program that is run without it is one rank for each replica.
    for_torchrun = meeting | {"NNODES": job.replicas, "NPROC_PER_NODE": job.gpus_per_replica}
    variables = meeting | {f"PET_{name}": value for name, value in for_torchrun.items()}
    variables |= {"RANK": rank, "WORLD_SIZE": job.replicas}
    if job.gpus_per_replica == 1:
        # To Lightning and Accelerate it means that a process has been started for each GPU already.
        variables["LOCAL_RANK"] = 0
    return {name: str(value) for name, value in variables.items()}
