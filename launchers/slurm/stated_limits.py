"""The file from which the submit plugin tells a job without a time limit what it gets. It is beside the wake file."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from launchers.protocol import OTHER_SCOPES


def file_beside(wake_file: Path) -> Path:
    return Path(f"{wake_file}.limits")


def write(wake_file: Path, stated: Mapping[str, str]) -> None:
    """Where it cannot be written the plugin names no figure, and `tranche doctor` says so."""
    if stated != read(wake_file):
        with suppress(OSError):
            draft = file_beside(wake_file).with_suffix(".draft")
            draft.write_text("".join(f"{account}\t{limit}\n" for account, limit in stated.items()))
            draft.chmod(0o644)
            draft.replace(file_beside(wake_file))


def read(wake_file: Path) -> dict[str, str]:
    try:
        return dict(line.rpartition("\t")[::2] for line in file_beside(wake_file).read_text().splitlines())
    except OSError:
        return {}


def usual(wake_file: Path) -> str:
    return read(wake_file).get(OTHER_SCOPES, "")
