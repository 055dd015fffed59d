"""Handling the gaps that a restore leaves in a table's ids."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection
from django.db.models import Max, Min, Model


@contextmanager
def keeping_last_ids() -> Iterator[None]:
    """Keep SQLite's sequences across migrations. Rebuilding a table resets its sequence to its highest id."""
    if connection.vendor != "sqlite" or not connection.introspection.table_names():
        yield
        return
    with connection.cursor() as cursor:
        last_ids = cursor.execute("SELECT seq, name FROM sqlite_sequence").fetchall()
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.executemany("UPDATE sqlite_sequence SET seq = max(seq, %s) WHERE name = %s", last_ids)


def id_below(model: type[Model], top: int, count: int) -> int:
    """A lower bound for a search: about `count` rows have an id above it and up to `top`, whatever the gaps."""
    rows = model._default_manager
    while (bottom := top - count) > 0:
        lowest = rows.filter(pk__gt=bottom).aggregate(id=Min("pk", default=top + 1))["id"]
        if lowest == bottom + 1:
            break
        count -= top + 1 - min(lowest, top + 1)
        top = rows.filter(pk__lte=bottom).aggregate(id=Max("pk", default=0))["id"]
    return bottom
