"""The options that describe plain hosts, for their launcher and for `tranche doctor`."""

import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from portal.cli.launcher_process import words
from portal.cli.output import fail

_HOST = re.compile(r"(\w[\w.-]{0,252})(?:=(\d{1,3}))?", re.ASCII)
SSH = "ssh -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=10"
Hosts = Annotated[
    list[str] | None, typer.Option(help="NAME or NAME=GPUS, reached by ssh; repeat it. Default: this machine.")
]
HostGpus = Annotated[int | None, typer.Option(min=1, max=256, help="On each host. Default: ask nvidia-smi.")]
JobsAs = Annotated[
    str, typer.Option(help="The Unix user that jobs run as, or `owner` for each one's own. It has no default.")
]
Workdir = Annotated[str, typer.Option(help="Where jobs get their folders. Default: ~/tranche-jobs.")]
RemoteShell = Annotated[str, typer.Option(help="What reaches a host, given its name and a command.")]


class PlainHosts(NamedTuple):
    gpus_by_host: dict[str, int | None]
    """Where the count is None, nvidia-smi is asked."""
    remote_shell: list[str]
    """Empty for this machine alone."""
    workdir: str


def plain_hosts(hosts: Sequence[str] | None, gpus: int | None, remote_shell: str, workdir: str) -> PlainHosts:
    shell = words("--remote-shell", remote_shell) if hosts else []
    return PlainHosts(_gpus_by_host(hosts, gpus), shell, str(Path(workdir).resolve()) if workdir else "")


def _gpus_by_host(hosts: Sequence[str] | None, gpus: int | None) -> dict[str, int | None]:
    counts: dict[str, int | None] = {}
    for text in hosts or ():
        if not (named := _HOST.fullmatch(text)) or named[1] in counts:
            fail(f"--host takes NAME or NAME=GPUS, once for each, and “{text}” is not that.")
        counts[named[1]] = int(named[2]) if named[2] else gpus
    return counts or {socket.gethostname().partition(".")[0]: gpus}
