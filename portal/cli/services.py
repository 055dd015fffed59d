"""One process of an installation, for a container or a supervisor of your own."""

import os
import urllib.request
from typing import Annotated

import typer

from portal.cli.local_database import Data, loaded
from portal.cli.output import fail, print_text
from portal.cli.serve import LOOPBACK, Host, Port, refuse_the_demo
from portal.runtime.data_folder import DATA_VARIABLE, DEFAULT_DATA, CannotRun, hold
from portal.runtime.services import ServiceName, arguments_of, python

# Docker kills what has not ended ten seconds after it was asked to.
GRACE_S = 8
PROBE_TIMEOUT_S = 10


def service(
    name: ServiceName,
    data: Data = DEFAULT_DATA,
    host: Host = LOOPBACK,
    port: Port = 8000,
    processes: Annotated[int | None, typer.Option(min=1, max=64, help="Of the web, or of a worker.")] = None,
) -> None:
    """Run the web, one worker, or beat, after `tranche migrate`. Run one beat, and any number of the others."""
    refuse_the_demo(data)
    try:
        os.set_inheritable(hold(data, is_shared=True), True)
    except CannotRun as error:
        fail(error)
    bind = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    command = python(*arguments_of(name, bind=bind, processes=processes, grace_s=GRACE_S))
    os.execve(command[0], command, os.environ | {DATA_VARIABLE: str(data.resolve())})


def health(name: ServiceName, data: Data = DEFAULT_DATA, port: Port = 8000) -> None:
    """End with status 0 if that service is at work on this host, and otherwise with 1."""
    if name == ServiceName.WEB:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"http://{LOOPBACK}:{port}/readyz", timeout=PROBE_TIMEOUT_S).close()
        except OSError as error:
            fail(f"The web is not ready on port {port}: {error}")
    else:
        with loaded(data):
            from portal.monitoring import heartbeats

            if not heartbeats.is_working_here(name):
                fail(f"The service {name} has not been at work here lately. Look at it, at beat and at the broker.")
    print_text(f"The service {name} is at work.")
