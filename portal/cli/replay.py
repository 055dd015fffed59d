"""`tranche replay`: a scenario through the whole live system."""

import os
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from portal.cli.local_database import opened
from portal.cli.output import AsJson, fail, print_json, print_text
from portal.cli.serve import LOOPBACK, supervised

INTERRUPTED = 130


def replay(
    scenario_dir: Annotated[Path, typer.Argument(metavar="SCENARIO_DIR")],
    jobs: Annotated[int, typer.Option(min=1, help="How many jobs to submit.")] = 2000,
    from_hour: Annotated[int, typer.Option(min=0, help="The hour of the scenario to begin at.")] = 0,
    speed: Annotated[int, typer.Option(min=1, max=10_000, help="Scenario seconds in a real second.")] = 600,
    as_json: AsJson = False,
) -> None:
    """Feed a stretch of a scenario through HTTP, Celery, the database and an emulated launcher, on a fast clock.

    It fails unless the ledger equals the launcher's own record and no node was ever over capacity.
    """
    from rich.console import Console
    from rich.progress import Progress

    from budgets.units import HOUR_S
    from launchers.client import ApiError
    from launchers.emulated.record import EmulatorRecord
    from scheduling.simulation.scenario import ScenarioError, read_scenario

    try:
        scenario = read_scenario(scenario_dir)
    except ScenarioError as error:
        fail(error)
    if any(job.after or job.time_limit_s or job.other_roles for job in scenario.jobs):
        fail("Its jobs have dependencies, time limits or roles, which only `tranche simulate` replays.")
    later = (job for job in scenario.jobs if job.submit_s >= from_hour * HOUR_S)
    stretch = sorted(later, key=lambda job: job.submit_s)[:jobs]
    if not stretch:
        fail(f"The scenario has no job at or after hour {from_hour}.")

    began = time.monotonic()
    os.environ |= {"TRANCHE_CLOCK_SPEED": str(speed), "TRANCHE_CLOCK_ORIGIN": str(time.time()), "no_proxy": "*"}
    os.environ["TRANCHE_REDIS_PREFIX"] = f"tranche-replay-{os.getpid()}:"
    with tempfile.TemporaryDirectory(prefix="tranche-replay-") as folder, opened(Path(folder), migrate=True):
        from portal.replay.audit import audit_replay
        from portal.replay.playback import ScenarioPlayer

        player = ScenarioPlayer.create_lab(scenario, stretch)
        with (
            supervised(Path(folder), LOOPBACK, 0, INTERRUPTED) as supervisor,
            Progress(console=Console(stderr=True), transient=True) as progress,
        ):
            supervisor.start_services()
            supervisor.start_launcher([player.launcher_token], f"--vacate-s={scenario.vacate_s}")
            bar = progress.add_task("Replaying", total=len(stretch))
            try:
                player.feed(supervisor.url, lambda: progress.advance(bar), supervisor.revive)
            except ApiError as error:
                fail(error)
        record = EmulatorRecord.for_token(supervisor.records, player.launcher_token)
        audit = audit_replay(record.stays(), scenario.nodes)

    hours, seconds = (stretch[-1].submit_s - stretch[0].submit_s) / HOUR_S, time.monotonic() - began
    if as_json:
        timing = {"scenario_hours": hours, "real_s": seconds, "longest_lag_s": player.longest_lag_s}
        rounded = {key: round(value, 1) for key, value in timing.items()}
        print_json(asdict(audit) | {"refused": player.refusals} | rounded)
    else:
        print_text(
            *(f"Refused {refusal}" for refusal in player.refusals),
            f"Replayed {audit.jobs:,} jobs, {hours:,.1f} hours of the scenario, in {seconds:,.0f} s.",
            f"Attempts: {audit.attempts:,}; preempted: {audit.preemptions:,}; peak GPUs: {audit.peak_gpus:,}.",
            f"GPU-seconds in the ledger:            {audit.ledger_gpu_seconds:,}",
            f"GPU-seconds in the launcher's record: {audit.launcher_gpu_seconds:,}",
            *audit.faults or ["Every attempt agrees, no node was over capacity, and no protection was broken."],
        )
    raise typer.Exit(1 if audit.faults else 0)
