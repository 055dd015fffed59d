"""Tables as CSV and as JSON."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from django.utils import timezone

from portal.reports.tables import DIVISORS, Column, Row

DECIMALS = 6
"""Enough to get the GPU-seconds back from GPU-hours."""
_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_lines(rows: Iterable[Sequence[object]], *, for_excel: bool = True) -> Iterator[str]:
    """The header is the first row. Without the byte order mark, Excel reads a file in the system's code page."""
    yield "\ufeff" * for_excel
    rows = iter(rows)
    while batch := list(islice(rows, 1000)):
        csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in batch)
        yield text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run text that begins like a formula.
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_SIGNS) else value
    if isinstance(value, float):
        return f"{value:.{DECIMALS}f}".rstrip("0").rstrip(".")
    return f"{value:f}" if isinstance(value, Decimal) else value


def plain_rows(columns: Sequence[Column], rows: Iterable[Row]) -> Iterator[Sequence[Any]]:
    """The columns' names, and then each row as text, numbers and None."""
    yield [column.name for column in columns]
    divisors, zone = [(each.key, DIVISORS.get(each.kind)) for each in columns], timezone.get_current_timezone()
    for row in rows:
        yield [_plain(row[key], divisor, zone) for key, divisor in divisors]


def _plain(value: Any, divisor: int | None, zone: Any) -> Any:
    if value is None or value == "":
        return None
    if divisor or isinstance(value, float | Decimal):
        return round(float(value / (divisor or 1)), DECIMALS) + 0.0
    if isinstance(value, datetime):
        value = value.astimezone(zone)
    return value.isoformat() if isinstance(value, date) else value


def objects(rows: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    """The header is the first row."""
    header, *others = rows
    return [dict(zip(header, row, strict=True)) for row in others]
