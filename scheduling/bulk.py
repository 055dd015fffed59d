"""Writing rows by the million. The ORM would take ten times as long as the database does."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.db import connection, models


def insert(model: type[models.Model], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """The rows hold only numbers, truth values, text, times and None, and no column gets its default."""
    if not rows:
        return
    quote, adapt = connection.ops.quote_name, cache(connection.ops.adapt_datetimefield_value)
    timed = {field.column for field in model._meta.concrete_fields if isinstance(field, models.DateTimeField)}
    by_column = zip(columns, zip(*rows, strict=True), strict=True)
    adapted = zip(*(map(adapt, values) if column in timed else values for column, values in by_column), strict=True)
    target = f"{quote(model._meta.db_table)} ({', '.join(map(quote, columns))})"
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in adapted:
                    copy.write_row(row)
        else:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", list(adapted))
