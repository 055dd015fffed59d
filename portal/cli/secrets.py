"""`tranche secrets`."""

import sys
from typing import Annotated

import typer

from portal.cli.output import AsJson, fail, print_aside, print_json, print_table, print_text, relative_time
from portal.cli.remote import Project, Token, Url, connected

app = typer.Typer(no_args_is_help=True, help="Values that jobs name, and nobody reads back.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The variable in which a job gets it.")]


@app.command("list")
def list_secrets(url: Url = "", token: Token = "", as_json: AsJson = False) -> None:
    """List the names of your secrets, and of your projects'."""
    with connected(url, token) as client:
        found = sorted(client.secrets(), key=lambda each: (each["name"], each["project"] or ""))
    if as_json:
        return print_json(found)
    if not found:
        return print_aside("No secrets. `tranche secrets set NAME` sets one.")
    rows = [[each["name"], each["project"] or "you", relative_time(each["set_at"]), each["set_by"]] for each in found]
    return print_table(["Name", "Of", "Set", "By"], rows)


@app.command("set")
def set_secret(name: Name, project: Project = None, url: Url = "", token: Token = "") -> None:
    """Set a secret of your own, or of a project that you manage. The value is asked for, or read from a pipe."""
    if "=" in name:
        fail("Give only the name. A value on the command line can be read by others, so replace that one.")
    with connected(url, token) as client:
        value = typer.prompt("Value", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
        client.set_secret(name, value, project=project)
    print_text(f"{name} is set. Name it in a job with --secret {name}.")


@app.command("delete")
def delete_secret(name: Name, project: Project = None, url: Url = "", token: Token = "") -> None:
    """Delete a secret that no unfinished job needs."""
    with connected(url, token) as client:
        client.delete_secret(name, project=project)
    print_text(f"{name} has been deleted.")
