"""How a reader refuses a file."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnreadableFile(ValueError):
    """The message is one line for the person who supplied the file: the place, the cause and, if known, the fix."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the line or node in any refusal raised inside."""
    try:
        yield
    except UnreadableFile as refusal:
        raise UnreadableFile(f"{place}: {refusal}") from None


def quoted(text: str) -> str:
    """A piece of the file, made short and safe for a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
