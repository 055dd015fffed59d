"""`tranche launcher KIND`."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from portal.cli.launcher_kubernetes import kubernetes
from portal.cli.launcher_local import local
from portal.cli.launcher_options import DEFAULT_RECORDS, Records, Url, run_together
from portal.cli.launcher_slurm import slurm
from portal.cli.output import fail
from tranche.logins import LOCAL_URL

if TYPE_CHECKING:
    from launchers.client import KeepAliveClient
    from launchers.inventory import NodeReport

app = typer.Typer(no_args_is_help=True, help="Carry out a cluster's decisions.")
app.command()(kubernetes)
app.command()(slurm)
app.command()(local)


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
