"""The form of a token's secret, which both the server and `tranche login` make."""

import hashlib
import secrets

HINT_LENGTH = 12


def new_secret() -> str:
    return f"tranche_{secrets.token_hex(24)}"


def digest_of(secret: str) -> str:
    # The secret is random and long, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def login_code(digest: str) -> str:
    """The code that is typed from the terminal into the browser, so that one click cannot approve a stranger."""
    return f"{int(digest_of(digest), 16) % 10**6:06}"
