"""`tranche launcher local`."""

import os
import pwd
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from launchers.defaults import MEASURE_EVERY_S, NODE_LOST_AFTER_S
from portal.cli import launcher_options
from portal.cli.output import fail, print_aside
from tranche.logins import LOCAL_URL

if TYPE_CHECKING:
    from launchers.gpu_watch import Readings
    from launchers.journal import Journal
    from launchers.local.driver import LocalDriver

_HOST = re.compile(r"(\w[\w.-]{0,252})(?:=(\d{1,3}))?", re.ASCII)
SSH = "ssh -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=10"


def local(
    token: launcher_options.LauncherToken = "",
    url: launcher_options.Url = LOCAL_URL,
    host: Annotated[
        list[str] | None, typer.Option(help="NAME or NAME=GPUS, reached by ssh; repeat it. Default: this machine.")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=1, max=256, help="On each host. Default: ask nvidia-smi.")] = None,
    jobs_as: Annotated[
        str,
        typer.Option(help="The Unix user that jobs run as, or `owner` for each one's own. It has no default."),
    ] = "",
    workdir: Annotated[str, typer.Option(help="Where jobs get their folders. Default: ~/tranche-jobs.")] = "",
    remote_shell: Annotated[str, typer.Option(help="What reaches a host, given its name and a command.")] = SSH,
    lost_after_s: Annotated[
        float, typer.Option(min=1, help="The silence after which a host's jobs are lost.")
    ] = NODE_LOST_AFTER_S,
    records: launcher_options.Records = launcher_options.DEFAULT_RECORDS,
    dcgm: launcher_options.Dcgm = "",
    measure_every_s: launcher_options.MeasureEvery = MEASURE_EVERY_S,
    repair_hook: launcher_options.Hook = "",
) -> None:
    """Run jobs as processes on this machine, or on a few hosts. Whoever can submit a job can run any command there."""
    from launchers.local.driver import LocalDriver
    from launchers.local.host import HostConnection
    from launchers.local.specs import JobSettings

    counts: dict[str, int | None] = {}
    for text in host or ():
        if not (named := _HOST.fullmatch(text)) or named[1] in counts:
            fail(f"--host takes NAME or NAME=GPUS, once for each, and “{text}” is not that.")
        counts[named[1]] = int(named[2]) if named[2] else gpus
    _guard_token(token, jobs_as)
    shell, made = launcher_options.words("--remote-shell", remote_shell), list[LocalDriver]()

    def make_driver(journal: "Journal", folder: Path) -> "LocalDriver":
        hosts = [
            HostConnection(name, f"~/.tranche/hosts/{folder.name}/{name}", count, shell)
            for name, count in counts.items()
        ]
        hosts = hosts or [HostConnection(socket.gethostname().partition(".")[0], str(folder / "host"), gpus)]
        site = JobSettings(jobs_as, str(Path(workdir).resolve()) if workdir else "", folder.name)
        made.append(LocalDriver(journal, hosts, site, lost_after_s))
        return made[0]

    def read_gpus(nodes: Sequence[str]) -> "Readings":
        return made[0].readings(nodes)

    launcher_options.drive(
        make_driver,
        url=url,
        token=token,
        records=records,
        dcgm=dcgm,
        gpus=read_gpus,
        measure_every_s=measure_every_s,
        repair_hook=repair_hook,
    )


def _guard_token(token: str, jobs_as: str) -> None:
    """The token opens every job's environment. A process can read all that its own user has, and any command line."""
    me = pwd.getpwuid(os.geteuid()).pw_name
    if not jobs_as:
        fail(
            "Jobs would have the launcher's rights, and could read its token. Start it as root with --jobs-as owner, "
            f"or, to try Tranche out alone, with --jobs-as {me}."
        )
    if jobs_as in (me, "root"):
        print_aside(f"warning: Jobs run as {jobs_as}, so whoever submits one can read this launcher's token.")
    else:
        launcher_options.refuse_token_on_a_command_line(token)
