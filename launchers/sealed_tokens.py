"""An attempt's token, encrypted for a place that many can read, such as a pod's annotation.

The job needs no cryptography: it sends `tranche_attempt.sealed.SEALED.KEY` as its token, and the server decrypts it.
"""

from cryptography.fernet import Fernet, InvalidToken

PREFIX = "tranche_attempt.sealed."


def new_key() -> str:
    return Fernet.generate_key().decode()


def seal(token: str, key: bytes) -> str:
    """Raises ValueError if the key is not one of `new_key`. Without padding, logs hide the whole as one word."""
    return Fernet(key).encrypt(token.encode()).decode().rstrip("=")


def unseal(bearer_token: str) -> str:
    """Empty if its key does not open it."""
    sealed, _, key = bearer_token.removeprefix(PREFIX).partition(".")
    try:
        return Fernet(key).decrypt(sealed + "=" * (-len(sealed) % 4)).decode()
    except (InvalidToken, ValueError):
        return ""
