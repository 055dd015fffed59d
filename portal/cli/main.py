"""The `tranche` command. Each command imports what it needs when it runs, so that client commands never load Django."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from portal.cli import admin, exporting, importing, inspect, jobs, launcher, replay, serve, simulate

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def print_version(wanted: bool) -> None:
    if wanted:
        print(f"tranche {version('tranche')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
) -> None:
    """GPU-hour budgets, fair-share and time-slicing for shared GPU clusters."""


command: Callable[..., None]
for command in (jobs.submit, jobs.jobs, jobs.why, jobs.logs, jobs.cancel, jobs.budget):
    app.command(rich_help_panel="Work with a server")(command)
for command in (serve.demo, serve.serve, admin.migrate, admin.check_ledger):
    app.command(rich_help_panel="Run an installation")(command)
app.command("import", rich_help_panel="Run an installation")(importing.import_file)
app.add_typer(exporting.app, name="export", rich_help_panel="Run an installation")
app.add_typer(launcher.app, name="launcher", rich_help_panel="Run an installation")
app.command(hidden=True)(serve.prepare_demo)
for command in (inspect.inspect, simulate.simulate, replay.replay):
    app.command(rich_help_panel="Try it on files")(command)


def main() -> None:
    app()
