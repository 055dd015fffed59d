"""`tranche launcher slurm`."""

from typing import Annotated

import typer

from launchers.defaults import MEASURE_EVERY_S, SLURM_POLL_S, SLURM_START_WITHIN_S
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
from tranche.logins import LOCAL_URL


def slurm(
    token: LauncherToken = "",
    url: Url = LOCAL_URL,
    records: Records = DEFAULT_RECORDS,
    observe: Observe = False,
    submit_as_owners: Annotated[
        bool,
        typer.Option("--submit-as-owners", help="Run jobs submitted to Tranche as the Unix user of the same name."),
    ] = False,
    poll_s: Annotated[
        float, typer.Option(min=0.05, max=10, help="Seconds between two listings of the queue.")
    ] = SLURM_POLL_S,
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

    drive(
        lambda journal, _: SlurmDriver(
            journal,
            only_observes=observe,
            submit_as_owners=submit_as_owners,
            poll_s=poll_s,
            start_within_s=start_within_s,
        ),
        url=url,
        token=token,
        records=records,
        observe=observe,
        dcgm=dcgm,
        measure_every_s=measure_every_s,
        repair_hook=repair_hook,
    )
