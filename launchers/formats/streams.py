"""A file that may be too large to hold: its head tells what it is, and the rest is read as it comes."""

import io
from typing import TYPE_CHECKING, BinaryIO, TextIO

from launchers.formats.errors import UnreadableFile
from launchers.formats.limits import MAX_FILE_BYTES
from launchers.formats.text import wide_encoding

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_BYTES = 200_000


class Stream(io.RawIOBase):
    """It works on a pipe too. Either `text` or `whole` may be called, once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._ahead = file, file.read(HEAD_BYTES)
        self._encoding = wide_encoding(self._ahead) or "utf-8-sig"
        self.head = io.TextIOWrapper(io.BytesIO(self._ahead), self._encoding, errors="replace").read()
        self.bytes_read = 0

    def text(self) -> TextIO:
        """Only free text, such as a job's name, is ever outside ASCII, so a byte that is replaced changes no count."""
        return io.TextIOWrapper(io.BufferedReader(self, 2**16), self._encoding, errors="replace")

    def whole(self) -> bytes:
        """With one byte more than a reader accepts, if there is one."""
        return self._ahead + self._file.read(MAX_FILE_BYTES + 1 - len(self._ahead))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        room = memoryview(buffer)
        try:
            data = self._ahead[: len(room)] or self._file.read(len(room))
        except OSError as error:
            raise UnreadableFile(error.strerror) from None
        self._ahead = self._ahead[len(data) :]
        room[: len(data)] = data
        self.bytes_read += len(data)
        return len(data)
