"""Readers of the files that clusters write about themselves."""

from formats.errors import UnreadableFile
from launchers.formats.limits import MAX_FILE_BYTES
from launchers.formats.reading import read_inventory

__all__ = ["MAX_FILE_BYTES", "UnreadableFile", "read_inventory"]
