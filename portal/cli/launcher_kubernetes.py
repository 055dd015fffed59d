"""`tranche launcher kubernetes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from launchers.defaults import MEASURE_EVERY_S, NODE_LOST_AFTER_S
from portal.cli.launcher_options import (
    DEFAULT_RECORDS,
    Dcgm,
    Hook,
    LauncherToken,
    MeasureEvery,
    Observe,
    Records,
    Url,
    drive,
    move_token_off_the_command_line,
)
from portal.cli.output import fail
from tranche.logins import LOCAL_URL

if TYPE_CHECKING:
    from launchers.journal import Journal, JournalledDriver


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

    try:
        api = Api(from_kubeconfig(kubeconfig, context) if kubeconfig else in_cluster())
    except ClusterError as error:
        fail(error)

    def make_driver(journal: "Journal", folder: Path) -> "JournalledDriver":
        return KubernetesCluster(
            journal, api, only_observes=observe, dead_after_s=dead_after_s, drain_on=drain_on or (), default_image=image
        )

    drive(
        make_driver,
        url=url,
        token=token,
        records=records,
        observe=observe,
        dcgm=dcgm,
        measure_every_s=measure_every_s,
        repair_hook=repair_hook,
    )
