"""`tranche launcher KIND`: a command for each kind of cluster."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from launchers.defaults import MEASURE_EVERY_S, NODE_LOST_AFTER_S, SLURM_POLL_S, SLURM_START_WITHIN_S, SLURM_WAKE_FILE
from portal.cli.launcher_process import drive, guard_token, move_token_off_the_command_line, run_together
from portal.cli.output import fail
from portal.cli.plain_hosts import SSH, HostGpus, Hosts, JobsAs, RemoteShell, Workdir, plain_hosts
from tranche.logins import LOCAL_URL

if TYPE_CHECKING:
    from launchers.client import KeepAliveClient
    from launchers.gpu_watch import Readings
    from launchers.inventory import NodeReport
    from launchers.journal import Journal, JournalledDriver
    from launchers.local.driver import LocalDriver

DEFAULT_RECORDS = Path(".tranche/launchers")
Url = Annotated[str, typer.Option(envvar="TRANCHE_URL", help="The server.")]
LauncherToken = Annotated[str, typer.Option(envvar="TRANCHE_TOKEN", help="A launcher's token.", show_default=False)]
Records = Annotated[Path, typer.Option(help="Where it keeps its record of what runs. It must outlast the launcher.")]
Observe = Annotated[bool, typer.Option("--observe", help="Only meter use against budgets, and change nothing.")]
Dcgm = Annotated[str, typer.Option(help="dcgm-exporter's metrics, such as http://{node}:9400/metrics.")]
MeasureEvery = Annotated[float, typer.Option(min=0.1, max=120, help="Seconds between two readings of the GPUs.")]
JobsClaim = Annotated[str, typer.Option(help="The PersistentVolumeClaim, in each namespace, for checkpoint folders.")]
Hook = Annotated[str, typer.Option(help="A command to run when a node is out of service and empty.")]

app = typer.Typer(no_args_is_help=True, help="Carry out a cluster's decisions.")


@app.command()
def kubernetes(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    kubeconfig: Annotated[Path | None, typer.Option(help="Default: the service account of the pod it runs in.")] = None,
    context: Annotated[str, typer.Option(help="Default: the kubeconfig's current one.")] = "",
    records: Records = DEFAULT_RECORDS,
    observe: Observe = False,
    dead_after_s: Annotated[
        float, typer.Option(min=0, help="How long a node may be not ready before its jobs are lost and refunded.")
    ] = NODE_LOST_AFTER_S,
    drain_on: Annotated[
        list[str] | None, typer.Option(help="A further node condition that drains a node while it is true.")
    ] = None,
    image: Annotated[str, typer.Option(help="For jobs that are submitted to Tranche without one.")] = "",
    runtime_class: Annotated[str, typer.Option(help="For the pods of jobs that are submitted to Tranche.")] = "",
    pull_secret: Annotated[
        list[str] | None, typer.Option(help="A Secret in their namespace with which those pods pull; repeat it.")
    ] = None,
    restricted_user: Annotated[
        int, typer.Option(min=1, help="The uid of those pods where Pod Security is `restricted`.")
    ] = 1000,
    jobs_claim: JobsClaim = "",
    pool: Annotated[
        str, typer.Option(help="LABEL=VALUE: schedule only the nodes that have it, and meter the rest. Default: all.")
    ] = "",
    dcgm: Dcgm = "",
    measure_every_s: MeasureEvery = MEASURE_EVERY_S,
    repair_hook: Hook = "",
) -> None:
    """Schedule the pods that name `tranche` as their scheduler, and run submitted jobs as pods."""
    move_token_off_the_command_line(token)
    from launchers.driver import ClusterError
    from launchers.kubernetes.api import Api
    from launchers.kubernetes.credentials import from_kubeconfig, in_cluster
    from launchers.kubernetes.driver import KubernetesCluster
    from launchers.kubernetes.submitted import PodDefaults

    label, has_value, value = pool.partition("=")
    if pool and not (label and has_value):
        raise typer.BadParameter("Write it as LABEL=VALUE.", param_hint="--pool")
    try:
        api = Api(from_kubeconfig(kubeconfig, context) if kubeconfig else in_cluster())
    except ClusterError as error:
        fail(error)

    def make_driver(journal: "Journal", folder: Path) -> "JournalledDriver":
        return KubernetesCluster(
            journal,
            api,
            only_observes=observe,
            dead_after_s=dead_after_s,
            drain_on=drain_on or (),
            pool={label: value} if pool else {},
            defaults=PodDefaults(image, runtime_class, pull_secret or (), restricted_user, jobs_claim),
        )

    drive(make_driver, url, token, records, observe=observe, dcgm=dcgm, every_s=measure_every_s, hook=repair_hook)


@app.command()
def slurm(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    records: Records = DEFAULT_RECORDS,
    observe: Observe = False,
    submit_as_owners: Annotated[
        bool,
        typer.Option("--submit-as-owners", help="Run jobs submitted to Tranche as the Unix user of the same name."),
    ] = False,
    partition: Annotated[
        list[str] | None, typer.Option(help="Schedule only this one's jobs; repeat it. Default: all partitions.")
    ] = None,
    hand_back: Annotated[
        bool, typer.Option("--hand-back", help="Leave all waiting jobs to Slurm, and follow running ones to their end.")
    ] = False,
    poll_s: Annotated[
        float, typer.Option(min=0.05, max=10, help="Seconds between two looks for a change in the queue.")
    ] = SLURM_POLL_S,
    wake_file: Annotated[Path, typer.Option(help="What job_submit.lua writes to for each job.")] = Path(
        SLURM_WAKE_FILE
    ),
    start_within_s: Annotated[
        float, typer.Option(min=1, help="How long Slurm may take to start a released job.")
    ] = SLURM_START_WITHIN_S,
    dcgm: Dcgm = "",
    measure_every_s: MeasureEvery = MEASURE_EVERY_S,
    repair_hook: Hook = "",
) -> None:
    """Drive a Slurm cluster: its GPU jobs wait held, and Tranche releases each onto the nodes that it chooses."""
    move_token_off_the_command_line(token)
    from launchers.slurm.driver import SlurmDriver

    def make_driver(journal: "Journal", folder: Path) -> "JournalledDriver":
        return SlurmDriver(
            journal,
            only_observes=observe,
            submit_as_owners=submit_as_owners,
            partitions=() if hand_back else partition or None,
            poll_s=poll_s,
            start_within_s=start_within_s,
            wake_file=wake_file,
        )

    drive(make_driver, url, token, records, observe=observe, dcgm=dcgm, every_s=measure_every_s, hook=repair_hook)


@app.command()
def local(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    host: Hosts = None,
    gpus: HostGpus = None,
    jobs_as: JobsAs = "",
    workdir: Workdir = "",
    remote_shell: RemoteShell = SSH,
    lost_after_s: Annotated[
        float, typer.Option(min=1, help="The silence after which a host's jobs are lost.")
    ] = NODE_LOST_AFTER_S,
    dead: Annotated[
        list[str] | None, typer.Option(help="A host that you know to be off, so that its jobs can run elsewhere.")
    ] = None,
    records: Records = DEFAULT_RECORDS,
    dcgm: Dcgm = "",
    measure_every_s: MeasureEvery = MEASURE_EVERY_S,
    repair_hook: Hook = "",
) -> None:
    """Run jobs as processes on this machine, or on a few hosts. Whoever can submit a job can run any command there."""
    from launchers.local.driver import LocalDriver
    from launchers.local.host import HostConnection
    from launchers.local.specs import JobSettings

    counts, shell, workdir = plain_hosts(host, gpus, remote_shell, workdir)
    guard_token(token, jobs_as)
    made = list[LocalDriver]()

    def make_driver(journal: "Journal", folder: Path) -> "LocalDriver":
        homes = {name: f"~/.tranche/hosts/{folder.name}/{name}" if host else str(folder / "host") for name in counts}
        hosts = [HostConnection(name, homes[name], count, shell, lost_after_s) for name, count in counts.items()]
        made.append(LocalDriver(journal, hosts, JobSettings(jobs_as, workdir, folder.name), dead or ()))
        return made[0]

    def read_gpus(nodes: Sequence[str]) -> "Readings":
        return made[0].readings(nodes)

    drive(make_driver, url, token, records, dcgm=dcgm, gpus=read_gpus, every_s=measure_every_s, hook=repair_hook)


@app.command()
def emulated(
    token: Annotated[list[str], typer.Option(envvar="TRANCHE_TOKEN", help="A launcher's token; one for each cluster.")],
    url: Url = LOCAL_URL,
    inventory: Annotated[
        Path | None, typer.Option(help="Report this file's nodes, and follow its changes. Default: the known nodes.")
    ] = None,
    records: Records = DEFAULT_RECORDS,
    vacate_s: Annotated[int, typer.Option(min=0, help="How long a job takes to leave after notice.")] = 10,
    clock_speed: Annotated[float, typer.Option(envvar="TRANCHE_CLOCK_SPEED", hidden=True)] = 1,
    clock_origin: Annotated[float, typer.Option(envvar="TRANCHE_CLOCK_ORIGIN", hidden=True)] = 0,
) -> None:
    """Pretend to be a cluster: nothing really runs, and a job takes as long as the `sleep N` in its command."""
    from launchers.client import ApiError, KeepAliveClient
    from launchers.core import Launcher
    from launchers.emulated.cluster import EmulatedCluster
    from launchers.emulated.record import EmulatorRecord

    def clock() -> float:
        return clock_origin + (time.time() - clock_origin) * clock_speed

    launchers = []
    try:
        for secret in token:
            client = KeepAliveClient(url, secret)
            nodes, record = _node_source(client, inventory), EmulatorRecord.for_token(records, secret)
            launchers.append(Launcher(client, EmulatedCluster(nodes, record, clock=clock, vacate_s=vacate_s)))
        run_together(launchers)
    except (ApiError, OSError) as error:
        fail(error)


def _node_source(client: "KeepAliveClient", path: Path | None) -> Callable[[], Sequence["NodeReport"]]:
    from formats.errors import UnreadableFile
    from formats.inventory import read_inventory
    from launchers.inventory import NodeReport
    from portal.cli.files import read_inventory_file

    known = client.call("GET", "launcher/inventory")
    print(f"Emulating {known['name']}. Ctrl-C stops the launcher; its jobs go on.", flush=True)
    nodes = read_inventory_file(path).nodes if path else tuple(map(NodeReport.from_json, known["nodes"]))

    def read() -> Sequence[NodeReport]:
        nonlocal nodes
        try:
            nodes = read_inventory(path.read_bytes()).nodes if path else nodes
        except (OSError, UnreadableFile) as error:
            print(f"warning: keeping the last inventory, because {path} cannot be read: {error}", file=sys.stderr)
        return nodes

    return read
