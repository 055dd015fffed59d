"""Reading the file that a command names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from portal.cli.output import fail

if TYPE_CHECKING:
    from launchers.formats.recognition import Source
    from launchers.formats.streams import Stream
    from launchers.inventory import Inventory


@contextmanager
def streamed(file: Path) -> Iterator["Stream"]:
    """A file, or standard input for `-`. If it cannot be opened or understood, the command ends with one line."""
    from launchers.formats import UnreadableFile
    from launchers.formats.streams import Stream
    from launchers.formats.text import printable

    is_piped = str(file) == "-"
    name = "standard input" if is_piped else printable(str(file))
    try:
        with sys.stdin.buffer if is_piped else file.open("rb") as stream:
            yield Stream(stream)
    except OSError as error:
        fail(f"{name}: {error.strerror}")
    except UnreadableFile as refusal:
        fail(f"{name}: {refusal}")


def read_inventory_file(file: Path) -> "Inventory":
    from launchers.formats import read_inventory

    with streamed(file) as stream:
        return read_inventory(stream.whole())


def recognised(stream: "Stream") -> "Source | None":
    """None for a history of jobs, which is left in the stream."""
    from launchers.formats import UnreadableFile
    from launchers.formats.recognition import Format, is_history, recognise

    if is_history(stream.head):
        return None
    if (source := recognise(stream.whole())).format is Format.SACCT:
        raise UnreadableFile("Slurm's jobs are read from `sacct -P` or `sacct --json`, as the command prints them")
    return source
