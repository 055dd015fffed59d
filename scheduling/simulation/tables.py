"""A scenario's tables, gzipped or not, as rows whose errors name the file and the line."""

import gzip
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path

from formats import tables
from formats.errors import UnreadableFile
from formats.numbers import AmbiguousNumber, NotANumber, decimal_mark_of, parse_number
from formats.tables import column_key
from formats.text import read_text

MAX_BYTES = 256 * 2**20
_TOTALS = ("total", "totals", "grand total")
_LARGEST = 10**12


class ScenarioError(Exception):
    """A scenario cannot be read. The message names the file, the line and the cause."""


@dataclass(slots=True)
class Row:
    file: str
    line: int
    cells: dict[str, str]
    decimal_mark_of: Callable[[str], str]
    """Takes a column. It is called only for a number that can be read in two ways."""

    def error(self, cause: str) -> ScenarioError:
        return ScenarioError(f"{self.file}, line {self.line}: {cause}")

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(f"{column} is empty")
        return self.cells[column]

    def whole(self, column: str, least: int = 0) -> int:
        text = self.cells[column]
        number = int(text) if len(text) < 12 and text.isdecimal() else self._number(column)
        if number != int(number):
            raise self.error(f"{column} is {text}, and must be a whole number")
        if number < least:
            raise self.error(f"{column} is {text}, and must be at least {least}")
        return int(number)

    def amount(self, column: str) -> float:
        number = self._number(column)
        if number < 0:
            raise self.error(f"{column} is {self.cells[column]}, and must not be negative")
        return float(number)

    def _number(self, column: str) -> Decimal:
        text = self.text(column)
        try:
            try:
                number = parse_number(text)
            except AmbiguousNumber:
                number = parse_number(text, self.decimal_mark_of(column))
        except AmbiguousNumber as doubt:
            raise self.error(f"{column} is {text}, which can mean {doubt.large} or {doubt.small}") from None
        except NotANumber:
            raise self.error(f"{column} is {text!r}, which is not a number") from None
        if abs(number) > _LARGEST:
            raise self.error(f"{column} is {text}, which is too large")
        return number


def read_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = (gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(MAX_BYTES + 1)  # noqa: SIM115
        if len(data) > MAX_BYTES:
            raise ScenarioError(f"{path.name}: is larger than {MAX_BYTES // 2**20} MiB")
        return unicodedata.normalize("NFC", read_text(data))
    except FileNotFoundError:
        raise ScenarioError(f"{path.name}: there is no such file in {path.parent}") from None
    except (OSError, EOFError, zlib.error, UnreadableFile) as error:
        raise ScenarioError(f"{path.name}: cannot be read ({error})") from None


def table_path(folder: Path, name: str) -> Path:
    gzipped = folder / f"{name}.gz"
    return gzipped if gzipped.exists() and not (folder / name).exists() else folder / name


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """The rows under the header, which is the first line that names every column but the optional ones."""
    keys = set(map(column_key, columns))
    table = tables.find_table(read_file(path), lambda cells: len(keys.intersection(map(column_key, cells))))
    if table is None:
        raise ScenarioError(f"{path.name}, line 1: the header lacks {', '.join(columns)}")
    places, width = _places(path.name, table.header, columns), len(table.header.cells)
    named = set(map(column_key, table.header.cells))
    extras = _places(path.name, table.header, [column for column in optional if column_key(column) in named])
    last_key = column_key(columns[-1])

    @cache
    def mark_of(column: str) -> str:
        place = (places | extras)[column]
        cells = (row.cells[place] for row in table.rows() if len(row.cells) > place)
        return decimal_mark_of(cells, table.delimiter) or ("." if table.delimiter == "," else "")

    try:
        for _, line, raw in table.rows():
            cells = [cell.strip() for cell in raw]
            # If the first column is one that is ignored, a filled row that begins with `#` is no comment.
            is_remark = cells and (cells[0].startswith("#") or cells[0].lower().rstrip(":") in _TOTALS)
            if not any(cells) or (is_remark and (0 in places.values() or not _fills(cells, places))):
                continue
            row = Row(path.name, line, {}, mark_of)
            if len(cells) <= max(places.values()) or any(cells[width:]):
                raise row.error(f"has {len(cells)} values, and the header has {width}")
            row.cells = {column: cells[place] for column, place in places.items()}
            row.cells |= {column: cells[place] for column, place in extras.items() if place < len(cells)}
            if column_key(row.cells[columns[-1]]) != last_key:
                yield row
    except UnreadableFile as error:
        raise ScenarioError(f"{path.name}, {error}") from None


def _fills(cells: list[str], places: dict[str, int]) -> bool:
    return all(place < len(cells) and cells[place] for place in places.values())


def _places(file: str, header: tables.DelimitedRow, columns: Sequence[str]) -> dict[str, int]:
    keys = [column_key(cell) for cell in header.cells]
    if missing := [column for column in columns if column_key(column) not in keys]:
        raise ScenarioError(f"{file}, line {header.line}: the header lacks {', '.join(missing)}")
    if twice := [column for column in columns if keys.count(column_key(column)) > 1]:
        raise ScenarioError(f"{file}, line {header.line}: the header names {twice[0]} twice")
    return {column: keys.index(column_key(column)) for column in columns}
