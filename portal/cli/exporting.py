"""`tranche export`: what Tranche knows, in another system's terms."""

import sys
from typing import Annotated

import typer

from portal.cli.local import Data, chosen_cluster, opened
from portal.installation import DEFAULT_DATA

app = typer.Typer(no_args_is_help=True, help="Write what Tranche knows in another system's terms.")


@app.command()
def sacctmgr(
    cluster: Annotated[str, typer.Option(help="Default: the only one.")] = "",
    period: Annotated[str, typer.Option(help="A quarter, such as 2027-Q1. Default: the current one.")] = "",
    slurm_cluster: Annotated[str, typer.Option(help="Slurm's ClusterName. Default: the cluster's name.")] = "",
    data: Data = DEFAULT_DATA,
) -> None:
    """Print the published budgets as shares and GPU-minute limits, for `sacctmgr load`."""
    with opened(data):
        from budgets.periods import find_period
        from scheduling.slurm_budgets import sacctmgr_input

        text, warnings = sacctmgr_input(chosen_cluster(cluster), find_period(period), slurm_cluster)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(text, end="")
