"""What `tranche login` has saved: a token for each server, and which server was the last."""

import json
import os
import tempfile
from pathlib import Path

from tranche.connection import NotSignedIn, checked_url

LOCAL_URL = "http://127.0.0.1:8000"


def path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "tranche" / "logins.json"


def find(url: str = "", token: str = "") -> tuple[str, str]:
    """What is given, else what the environment says, else what was saved. A saved token goes only to its own server."""
    url, token = url or os.environ.get("TRANCHE_URL", ""), token.strip() or os.environ.get("TRANCHE_TOKEN", "").strip()
    known = {} if url and token else saved()
    url = checked_url(url or next(reversed(known), LOCAL_URL))
    if token := token or known.get(url, ""):
        return url, token
    raise NotSignedIn(f"You are not signed in to {url}.")


def saved() -> dict[str, str]:
    """Tokens by server, the latest last."""
    try:
        return {url: token.strip() for url, token in json.loads(path().read_bytes())["tokens"].items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise NotSignedIn(f"{path()} cannot be read. Delete it.") from None


def save(url: str, token: str | None) -> None:
    """None forgets the server. Only its owner can read the file."""
    tokens = {each: secret for each, secret in saved().items() if each != url} | ({url: token} if token else {})
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path().parent, delete=False) as draft:
        json.dump({"tokens": tokens}, draft, indent=2)
    Path(draft.name).replace(path())
