"""Writing and reading rows by the million. The ORM would take ten times as long as the database does."""

from collections.abc import Collection, Sequence
from typing import Any

from django.db import connection, models
from django.db.models.expressions import RawSQL


def insert(model: type[models.Model], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """The rows hold only numbers, truth values, text, times in whole seconds and None. No column gets its default."""
    if not rows:
        return
    quote = connection.ops.quote_name
    target = f"{quote(model._meta.db_table)} ({', '.join(map(quote, columns))})"
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        timed = {field.column for field in model._meta.concrete_fields if isinstance(field, models.DateTimeField)}
        marks = ", ".join("datetime(%s, 'unixepoch')" if column in timed else "%s" for column in columns)
        by_column = [
            [when and int(when.timestamp()) for when in values] if column in timed else values
            for column, values in zip(columns, zip(*rows, strict=True), strict=True)
        ]
        cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", list(zip(*by_column, strict=True)))


def among(values: Collection[str]) -> RawSQL:
    """For an `in` lookup. There must be at least one."""
    return RawSQL(", ".join(["%s"] * len(values)), list(values))


def epoch_s(column: str) -> RawSQL:
    """A time of the table that is being read, as a number."""
    if connection.vendor == "postgresql":
        return RawSQL(f'CAST(EXTRACT(EPOCH FROM "{column}") AS bigint)', [])
    return RawSQL(f'CAST(strftime(%s, "{column}") AS integer)', ["%s"])
