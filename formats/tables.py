"""The one reader of delimited tables: it finds the delimiter and the header, and cuts rows into cells."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from formats.errors import UnreadableFile

DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 50
_HEAD_CHARS = 200_000


class DelimitedRow(NamedTuple):
    number: int
    """As a spreadsheet counts, in which a row may have several lines."""
    line: int
    """The one on which it ends."""
    cells: list[str]


class BrokenRow(UnreadableFile):
    def __init__(self, number: int, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.number, self.cause = number, cause


@dataclass(frozen=True)
class DelimitedTable:
    text: str = field(repr=False)
    delimiter: str
    header: DelimitedRow

    def rows(self, *, keep_indents: bool = False) -> Iterator[DelimitedRow]:
        """The rows below the header. An unclosed quotation mark is refused, since it would swallow later rows."""
        lines = io.StringIO(re.sub(f'" +(?=[{self.delimiter}\n]|\\Z)', '"', self.text))
        below = islice(lines, self.header.line, None)
        reader = csv.reader(below, delimiter=self.delimiter, skipinitialspace=not keep_indents, strict=True)
        number, line = self.header.number, self.header.line
        try:
            for cells in reader:
                number, line = number + 1, self.header.line + reader.line_num
                yield DelimitedRow(number, line, cells)
        except csv.Error as error:
            cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is not closed, or out of place"
            raise BrokenRow(number + 1, line + 1, cause) from None


def find_table(text: str, columns_named: Callable[[list[str]], int]) -> DelimitedTable | None:
    """The header is the first row that, cut at some delimiter, names the most of the columns that are looked for."""
    head, best, most = text[:_HEAD_CHARS], None, (0, 0)
    for delimiter in DELIMITERS:
        for row in _top_rows(head, delimiter):
            if (rank := (columns_named(row.cells), -row.number)) > most:
                best, most = DelimitedTable(text, delimiter, row), rank
    return best


def delimiter_in(header: str) -> str:
    """The delimiter of a header line whose headings contain none. Empty if only spaces separate them."""
    return max(DELIMITERS, key=header.count) if any(mark in header.strip() for mark in DELIMITERS) else ""


def quoted_cells(line: str, delimiter: str) -> list[str]:
    """Split a line of command output that a spreadsheet has saved with quotes. Empty if it is not valid CSV."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def column_key(heading: str) -> str:
    """`GPU hours`, `gpu_hours` and `GPU-Hours:` name the same column."""
    return re.sub(r"[\W_]", "", heading).casefold()


def _top_rows(head: str, delimiter: str) -> Iterator[DelimitedRow]:
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, cells in enumerate(islice(reader, HEADER_WITHIN_ROWS), start=1):
            yield DelimitedRow(number, reader.line_num, cells)
    except csv.Error:
        return
