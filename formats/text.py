"""The one place where the bytes of a file become text."""

import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from formats.errors import UnreadableFile

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
CODE_PAGE = "cp1252"
"""One accented name is too little to tell code pages apart, so only one is offered."""
BLOCK_BYTES = 2**20
CONTAINERS = {
    b"PK\x03\x04": "a workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF document",
}
_CONTROLS_AS_TABS = bytes.maketrans(b"\x01\x1a\x1b\x1c\x1d\x1e\x1f", b"\t" * 7)
"""Delimiters, a terminal's colours and DOS's end mark are text, but chardet takes a file with many for binary."""
COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_FENCED = re.compile(r"(\s*+)```\w*+(\n.*\n)```\s*+", re.DOTALL)


def decode(data: bytes, encodings: Sequence[str], errors: str = "strict") -> str:
    # Imported here, since it would add a tenth of a second to every command's start.
    import chardet

    sample = data.translate(_CONTROLS_AS_TABS)
    found = chardet.detect(sample, include_encodings=encodings, no_match_encoding="utf-8", max_bytes=len(data) + 1)
    if not (encoding := found["encoding"]):
        raise UnreadableFile("this is binary data, not plain text")
    try:
        return data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(f"line {line} is cut short or has bytes that are not {encoding}") from None


def read_text(data: bytes) -> str:
    """A whole file, with plain line ends and spaces, and without the fence that a chat puts round it."""
    if container := container_of(data):
        raise UnreadableFile(f"this is {container}, not plain text")
    text = decode(data, [*UNICODE, CODE_PAGE])
    if "\0" in text:
        raise UnreadableFile("the file holds binary data, not text")
    text = re.sub(r"\r\r?\n?", "\n", _without_invisibles(text)).rstrip("\x1a")
    return fenced[1] + fenced[2] if (fenced := _FENCED.fullmatch(text)) else text


def read_blocks(file: BinaryIO) -> Iterator[bytes]:
    """A file of any size, cut between characters into blocks that can each be decoded alone."""
    block = _read_block(file)
    while len(following := _read_block(file)) >= BLOCK_BYTES:
        yield block
        block = following
    # A few last bytes alone would not show their encoding.
    yield block + following


def read_block_text(block: bytes) -> str:
    """Line ends are left as they are, since a block may end between CR and LF.

    `sacct` cuts a long job name after so many bytes, even inside a character. That character reads as U+FFFD. No
    code page is offered, since one would fit such a block and garble all its other names.
    """
    return _without_invisibles(decode(block, UNICODE, errors="replace"))


def container_of(data: bytes) -> str:
    """The name of the file's type if it is an archive or a document, and otherwise empty."""
    return next((container for magic, container in CONTAINERS.items() if data.startswith(magic)), "")


def printable(text: str) -> str:
    """One line without control characters, which neither a terminal nor a database should be given."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in COLOUR.sub("", text))
    return text.strip()


def _read_block(file: BinaryIO) -> bytes:
    """In each of the encodings, a character ends after four bytes below 128 that end at a multiple of four."""
    block = bytearray(file.read(BLOCK_BYTES))
    while not block[-4:].isascii() and len(block) < 2 * BLOCK_BYTES and (more := file.read(4)):
        block += more
    return bytes(block)


def _without_invisibles(text: str) -> str:
    """Joining files leaves byte order marks inside, and copying from a web page leaves the others."""
    return text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ")
