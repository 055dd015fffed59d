"""A launcher's process: hiding its token, locking its folder, and running it until a signal comes."""

import hashlib
import logging
import os
import pwd
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from portal.cli.output import fail, print_aside
from portal.cli.remote import errors_in_one_line

if TYPE_CHECKING:
    from launchers.core import Launcher
    from launchers.gpu_watch import Source
    from launchers.journal import Journal, JournalledDriver


def drive(
    make_driver: Callable[["Journal", Path], "JournalledDriver"],
    url: str,
    token: str,
    records: Path,
    *,
    observe: bool = False,
    dcgm: str,
    gpus: "Source | None" = None,
    every_s: float,
    hook: str,
) -> None:
    """Run one launcher until a signal comes. Its driver is given its journal, and a folder of its own."""
    import fcntl
    import sqlite3

    from launchers.client import KeepAliveClient
    from launchers.core import Launcher
    from launchers.driver import ClusterError
    from launchers.gpu_watch import GpuWatch, exporters
    from launchers.journal import Journal
    from launchers.node_health import RepairHook

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if not token.strip():
        fail("Set TRANCHE_TOKEN. An operator can make a token under the cluster's Nodes, Launcher.")
    with errors_in_one_line():
        client = KeepAliveClient(url, token)
        known = _patiently(lambda: client.call("GET", "launcher/inventory"))
        # By the installation rather than by the token, which may be replaced while jobs run.
        folder = records.resolve() / f"{known['cluster']}-{hashlib.sha256(known['identity'].encode()).hexdigest()[:12]}"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (folder / "lock").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    fail(f"Another launcher is using {folder}.")
                journal = Journal(folder / "journal.sqlite3")
                driver, source = make_driver(journal, folder), exporters(dcgm) if dcgm else gpus
                watch = GpuWatch(source, driver, every_s) if source else None
                repair = RepairHook(words("--repair-hook", hook), journal) if hook.strip() else None
                launcher = Launcher(client, driver, only_observes=observe, gpu_watch=watch, repair_hook=repair)
                verb = "Observing" if observe else "Driving"
                print(f"{verb} {known['name']}. Ctrl-C stops the launcher; its jobs go on.", flush=True)
                run_together([launcher])
        except (ClusterError, OSError, sqlite3.Error) as error:
            fail(error)


def move_token_off_the_command_line(token: str) -> None:
    """Every user of a host can read command lines. Given --token, the process starts over with TRANCHE_TOKEN."""
    arguments = sys.orig_argv[1:]
    for index, argument in enumerate(arguments):
        if argument == f"--token={token}" or arguments[index : index + 2] == ["--token", token]:
            del arguments[index : index + (2 if argument == "--token" else 1)]
            os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"TRANCHE_TOKEN": token})
    _refuse_token_on_a_command_line(token)


def guard_token(token: str, jobs_as: str) -> None:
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
        _refuse_token_on_a_command_line(token)


def _refuse_token_on_a_command_line(token: str) -> None:
    """Exit if any process has it in its arguments, such as the `sudo` that started this one."""
    secret = os.fsencode(token.strip())
    for path in Path("/proc").glob("[0-9]*/cmdline") if secret else ():
        with suppress(OSError):
            if secret in path.read_bytes():
                fail("The token is on a command line, which every user can read. Export TRANCHE_TOKEN instead.")


def run_together(launchers: Sequence["Launcher"]) -> None:
    """Run until a signal comes or one of them fails."""
    from concurrent.futures import ThreadPoolExecutor

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ThreadPoolExecutor(len(launchers)) as pool:
        runs = [pool.submit(launcher.run, stop) for launcher in launchers]
        for run in runs:
            run.add_done_callback(lambda _: stop.set())
    for run in runs:
        run.result()


def _patiently(call: Callable[[], dict[str, str]]) -> dict[str, str]:
    """Retry until the server answers. After a power cut the launcher may be up first."""
    import time

    from launchers.client import Unreachable

    is_first = True
    while True:
        try:
            return call()
        except Unreachable as error:
            if is_first:
                logging.getLogger(__name__).warning("%s Waiting for it.", error)
            is_first = False
            time.sleep(1)


def words(option: str, command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        fail(f"{option} cannot be read: {error}")
