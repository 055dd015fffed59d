"""`tranche backup`, `tranche restore` and `tranche unlock`."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from portal.cli.local_database import Data, loaded, opened, require_installation
from portal.cli.output import AsJson, fail, print_aside, print_json, print_text
from portal.cli.serve import refuse_the_demo
from portal.runtime.data_folder import DEFAULT_DATA, ENCRYPTION_KEY, CannotRun, hold

if TYPE_CHECKING:
    from portal.backups.archive import Manifest

SETTINGS = "portal.backups.settings"
PIPE = Path("-")
KEEP_THE_KEY = "The encryption key is not in it. Keep a copy of that in another place."
AFTER_A_LOCK = [
    "Nothing here tells what was revoked since the backup, so all tokens are revoked and sign-in is locked.",
    "1. Run `tranche unlock`, with `--except USERNAME` for each person who has left since then.",
    "2. Start Tranche, make a new token for each launcher, and restart the launchers.",
]


def backup(
    file: Annotated[Path, typer.Argument(help="A new file, a folder to put a dated one in, or - for a pipe.")],
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Write the whole database to one file, as of one instant. It is safe while Tranche runs."""
    require_installation(data)
    if file == PIPE and (as_json or sys.stdout.isatty()):
        fail("With - the backup itself is printed. Send it to a file or a pipe, and leave out --json.")
    if file.is_dir():
        file /= f"tranche-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.zip"
    with loaded(data, SETTINGS):
        from django.db import DatabaseError

        from portal.backups.backup import save
        from portal.monitoring import heartbeats

        with _written(file) as stream:
            manifest = save(stream)
        # The backup is good even if this cannot be noted, as on a replica.
        with suppress(DatabaseError):
            heartbeats.record(heartbeats.BACKUP)
    if file == PIPE:
        return print_aside(f"Saved {_summary(manifest)}.", KEEP_THE_KEY)
    if as_json:
        return print_json({"file": file, **_figures(manifest)})
    return print_text(f"Saved {_summary(manifest)} to {file}.", KEEP_THE_KEY)


def restore(
    file: Annotated[Path, typer.Argument(help="What `tranche backup` has written, or - for a pipe.")],
    data: Data = DEFAULT_DATA,
    replace: Annotated[bool, typer.Option("--replace", help="Throw away the lab that the database holds.")] = False,
    keep_access: Annotated[
        bool,
        typer.Option("--keep-access", help="Nothing was revoked since the backup, so keep its tokens and sign-in."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Load a backup, whole or not at all, into SQLite or PostgreSQL, whichever it came from."""
    refuse_the_demo(data)
    try:
        hold(data)
    except CannotRun as error:
        fail(error)
    with _read(file, data) as stream, loaded(data, SETTINGS):
        from portal.backups.archive import Archive
        from portal.backups.restore import restore_backup

        archive = Archive(stream)
        restored = restore_backup(archive, replace=replace, keep_access=keep_access)
    if not restored.has_key:
        print_aside(
            f"warning: The backup was encrypted under a key that is not in {data / ENCRYPTION_KEY}. Until that file "
            f"has it on a line, webhooks fail and jobs with an environment are held ({restored.held_jobs:,} so far)."
        )
    if restored.deactivated:
        print_aside(f"Deactivated since the backup, and so again: {', '.join(restored.deactivated)}. Their jobs go on.")
    if as_json:
        return print_json(_figures(archive.manifest) | asdict(restored))
    steps = AFTER_A_LOCK if restored.is_locked else ["Start Tranche, and then restart every launcher."]
    return print_text(f"Restored {_summary(archive.manifest)}.", *steps)


def unlock(
    departed: Annotated[
        list[str] | None, typer.Option("--except", help="The username of somebody who has left. It can be repeated.")
    ] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Let people sign in again after a restore, and deactivate those who have left since its backup."""
    with opened(data):
        from portal.auth import sign_in_lock

        sign_in_lock.unlock(departed=(departed := departed or []))
    if as_json:
        return print_json({"deactivated": departed})
    return print_text("Sign-in is unlocked.", *(f"Deactivated {name}, whose jobs go on." for name in departed))


def _figures(manifest: "Manifest") -> dict[str, object]:
    return {"made_at": manifest.made_at, "tables": len(manifest.tables), "rows": manifest.rows}


def _summary(manifest: "Manifest") -> str:
    return "{rows:,} rows in {tables} tables, as of {made_at}".format_map(_figures(manifest))


@contextmanager
def _written(file: Path) -> Iterator[IO[bytes]]:
    """Write to a private temporary file, which gets the final name only when it is complete."""
    try:
        if file == PIPE:
            if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                os.fchmod(sys.stdout.fileno(), 0o600)
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        if file.exists():
            fail(f"{file} is there already. Name a new file, or a folder.")
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".unfinished-") as folder:
            draft = Path(folder, file.name)
            draft.touch(0o600)
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.rename(file)
    except OSError as error:
        fail(f"Cannot write {file}: {error.strerror}.")


@contextmanager
def _read(file: Path, spool_in: Path) -> Iterator[IO[bytes]]:
    """A ZIP is read from its end, so a pipe is first taken in whole."""
    try:
        with sys.stdin.buffer if file == PIPE else file.open("rb") as stream:
            if stream.seekable():
                yield stream
                return
            with tempfile.TemporaryFile(dir=spool_in) as spool:
                shutil.copyfileobj(stream, spool)
                yield spool
    except OSError as error:
        fail(f"Cannot restore {file}: {error.strerror}.")
