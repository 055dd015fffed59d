"""A database's tables as rows of plain JSON values, which read the same from SQLite and from PostgreSQL."""

import base64
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.migrations.loader import MigrationLoader
from django.db.models.functions import Cast

from budgets.errors import Refusal

Migration = tuple[str, str]
Row = list[Any]
CHUNK = 500
# JSON goes as its text, which keeps a null inside it apart from an empty column.
_PLAIN = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.FloatField,
    models.BooleanField,
    models.JSONField,
)


def tables_after(migrations: Collection[Migration]) -> list["DatabaseTable"]:
    """Every model's table as those migrations leave it, whatever later ones do."""
    loader = MigrationLoader(None)
    if unknown := sorted(set(migrations) - set(loader.graph.nodes)):
        raise Refusal(f"Use a later version of Tranche: this one lacks the migration {'.'.join(unknown[0])}.")
    registry = loader.project_state(list(migrations)).apps
    every = registry.get_models(include_auto_created=True)
    return [DatabaseTable(model) for model in every if model._meta.managed and not model._meta.proxy]


class DatabaseTable:
    def __init__(self, model: type[models.Model]) -> None:
        self.model, self.name = model, model._meta.db_table
        self._fields = sorted(model._meta.local_concrete_fields, key=lambda field: field.attname)
        self.columns = [str(field.column) for field in self._fields]
        self._kinds = [_stored_as(field) for field in self._fields]

    def read(self) -> Iterator[Row]:
        wanted = [
            Cast(field.attname, models.TextField()) if isinstance(field, models.JSONField) else field.attname
            for field in self._fields
        ]
        rows = self.model._base_manager.order_by("pk").values_list(*wanted).iterator(CHUNK)
        return self._converted(rows, lambda kind: _base64 if isinstance(kind, models.BinaryField) else str)

    def replace(self, rows: Iterable[Row]) -> None:
        quote = connection.ops.quote_name
        target = f"{quote(self.name)} ({', '.join(map(quote, self.columns))})"
        rows = self._converted(rows, _reader)
        with connection.cursor() as cursor, connection.wrap_database_errors:
            cursor.execute(f"DELETE FROM {quote(self.name)}")
            if connection.vendor == "postgresql":
                with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            else:
                marks = ", ".join(["%s"] * len(self.columns))
                cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", rows)  # type: ignore[arg-type]

    def last_id(self, database: str = DEFAULT_DB_ALIAS) -> int:
        """The highest id that was ever given out, even if its row has been deleted."""
        if not (key := self.model._meta.auto_field):
            return 0
        with connections[database].cursor() as cursor:
            if connections[database].vendor == "postgresql":
                cursor.execute("SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s))", [self.name, key.column])
            else:
                cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [self.name])
            return int(cursor.fetchone()[0] or 0)

    def give_ids_after(self, last_id: int) -> None:
        if not (key := self.model._meta.auto_field):
            return
        last_id = max(last_id, self.last_id(), self.model._base_manager.aggregate(last=models.Max("pk"))["last"] or 0)
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [self.name])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [self.name, last_id])
            elif last_id:
                cursor.execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [self.name, key.column, last_id])

    def _converted(self, rows: Iterable[Sequence[Any]], how: Callable[[Any], Callable[[Any], Any]]) -> Iterator[Row]:
        steps = [(index, how(kind)) for index, kind in enumerate(self._kinds) if not isinstance(kind, _PLAIN)]
        for row in map(list, rows):
            for index, convert in steps:
                if row[index] is not None:
                    row[index] = convert(row[index])
            yield row


def _stored_as(field: "models.Field[Any, Any]") -> "models.Field[Any, Any]":
    return _stored_as(field.target_field) if isinstance(field, models.ForeignKey) else field


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _reader(kind: "models.Field[Any, Any]") -> Callable[[str], Any]:
    if isinstance(kind, models.BinaryField):
        return base64.b64decode
    if connection.vendor == "postgresql":
        return str
    database = connections[connection.alias]  # The proxy is too slow to be asked for every value.
    return lambda text: kind.get_db_prep_save(kind.to_python(text), database)
