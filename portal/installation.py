"""An installation's data folder. Read by the settings, and by commands before Django is loaded."""

import fcntl
import os
import secrets
import tempfile
from pathlib import Path

DATA_VARIABLE = "TRANCHE_DATA"
DEFAULT_DATA = Path(".tranche/lab")
DEMO_DATA = Path(".tranche/demo")
SECRET_KEY = "secret-key"
DEMO_MARKER = "this-is-a-demo"
"""Only `tranche demo` writes this file, and only into a folder that it has found empty."""


class CannotRun(Exception):
    pass


def data_folder() -> Path:
    return Path(os.environ.get(DATA_VARIABLE) or DEFAULT_DATA).resolve()


def hold(folder: Path, *, is_shared: bool = False) -> int:
    """Keep others out of the folder until the descriptor is closed. Single services share it with each other."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(lock, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CannotRun(f"Another Tranche is running in {folder}. Stop it first.") from None
    except OSError as error:
        raise CannotRun(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    return lock


def replace_secret(folder: Path, name: str, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(folder / name)


def secret(folder: Path, name: str) -> str:
    """A random secret that is made once, however many processes ask at the same time."""
    path = folder / name
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            try:
                os.link(draft.name, path)
            except FileExistsError:
                return path.read_text()
    return path.read_text()
