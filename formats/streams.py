"""Reading a file that may not fit in memory: its head identifies the format, and the rest is streamed."""

import io
from typing import TYPE_CHECKING, BinaryIO, TextIO

from formats.errors import UnreadableFile
from formats.limits import MAX_FILE_BYTES
from formats.text import container_of, read_block_text, read_blocks

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_CHARS = 200_000


class Stream(io.RawIOBase):
    """It works on a pipe too. Either `text` or `whole` may be called, once."""

    def __init__(self, file: BinaryIO) -> None:
        self._blocks = read_blocks(file)
        self._first = next(self._blocks)
        # A workbook has no head, and is read with `whole`.
        text = "" if container_of(self._first) else read_block_text(self._first)
        self.head = io.StringIO(text[:HEAD_CHARS], newline=None).read()
        self.bytes_read = len(self._first)
        self._as_utf8 = io.BytesIO(text.encode())

    def text(self) -> TextIO:
        return io.TextIOWrapper(io.BufferedReader(self, 2**16), "utf-8")

    def whole(self) -> bytes:
        """The file's bytes. Reading stops just past the size limit, so that the caller can refuse the file."""
        data = bytearray(self._first)
        while len(data) <= MAX_FILE_BYTES and (block := next(self._blocks, b"")):
            data += block
        return bytes(data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not (count := self._as_utf8.readinto(buffer)):
            try:
                block = next(self._blocks, b"")
            except OSError as error:
                raise UnreadableFile(error.strerror) from None
            if not block:
                break
            self.bytes_read += len(block)
            self._as_utf8 = io.BytesIO(read_block_text(block).encode())
        return count
