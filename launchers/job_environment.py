"""The environment of a job that was submitted to Tranche, on any kind of cluster."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from launchers.apps import APPS
from launchers.protocol import Decision, Role

FIRST_PORT, PORTS = 29_500, 2000
_FIRST_OWN_PORT, _BLOCKS, _PORTS_EACH = 10_240, 600, 32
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
    app = decision.job.app
    port = {APPS[app].port_variable: str(port_of(decision.attempt))} if app else {}
    return {"TRANCHE_JOB_ID": str(decision.job.id), "TRANCHE_ATTEMPT": str(decision.attempt)} | port


def port_of(attempt: int, offset: int = 0) -> int:
    """One of an attempt's own ports, for its app or its roles. Two attempts on one host seldom have the same."""
    return _FIRST_OWN_PORT + attempt % _BLOCKS * _PORTS_EACH + offset % _PORTS_EACH


def tunnel_to(decision: Decision) -> str:
    """The command that brings the port of a job's app to its owner's machine."""
    port = port_of(decision.attempt)
    return shlex.join(["ssh", "-N", "-L", f"{port}:127.0.0.1:{port}", decision.nodes[0]])


def meeting_of(decision: Decision, rank: int, hosts: Sequence[str]) -> dict[str, str]:
    """How a replica finds the others. `hosts` has the address of each. Every role is a group of its own to PyTorch."""
    job, roles = decision.job, decision.job.roles_by_rank
    first = roles.index(role := roles[rank])
    variables = rendezvous(decision, rank - first, hosts[first], role)
    if job.roles:
        offsets = defaultdict[str, Iterator[int]](count)
        ports = [port_of(decision.attempt, next(offsets[node])) for node in decision.nodes]
        variables |= {"TRANCHE_ROLE": role.name, "TRANCHE_PORT": str(ports[rank])}
        for each in job.roles:
            addresses = (f"{host}:{port}" for host, port, its in zip(hosts, ports, roles, strict=True) if its is each)
            variables[f"TRANCHE_ADDRESSES_{each.name.upper()}"] = ",".join(addresses)
    return variables


def rendezvous(decision: Decision, rank: int | str, address: str, role: Role) -> dict[str, str]:
    """How a replica finds the first of its role, which is at `address`."""
    roles, attempt = decision.job.roles, decision.attempt
    port = port_of(attempt, -1 - roles.index(role)) if roles else FIRST_PORT + attempt % PORTS
    meeting = {"MASTER_ADDR": address, "MASTER_PORT": port, "NODE_RANK": rank}
    # torchrun reads its options from PET_*. A program that is run without it is one rank for each replica.
    for_torchrun = meeting | {"NNODES": role.replicas, "NPROC_PER_NODE": role.gpus_per_replica or 1}
    variables = meeting | {f"PET_{name}": value for name, value in for_torchrun.items()}
    variables |= {"RANK": rank, "WORLD_SIZE": role.replicas}
    if role.gpus_per_replica <= 1:
        # To Lightning and Accelerate it means that a process has been started for each GPU already.
        variables["LOCAL_RANK"] = 0
    return {name: str(value) for name, value in variables.items()}
