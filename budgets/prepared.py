"""Queries whose SQL is built once. Django takes five times as long to build a small query as to run it."""

from collections.abc import Callable
from copy import copy
from datetime import datetime
from functools import cache, wraps
from typing import Any, TypeVar, TypeVarTuple

from django.db import DEFAULT_DB_ALIAS, connections, models

Values = TypeVarTuple("Values")
Row = TypeVar("Row")

_FIELDS: dict[type, "models.Field[Any, Any]"] = {
    int: models.BigIntegerField(),
    str: models.TextField(),
    datetime: models.DateTimeField(),
}


class _Blank(models.Expression):
    """Where a value will stand."""

    def __init__(self, index: int, kind: type) -> None:
        super().__init__(_FIELDS[kind])
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        return "%s", [self]


def prepared(build: Callable[[*Values], "models.QuerySet[Any, Row]"]) -> Callable[[*Values], list[Row]]:
    """For a function of whole numbers, texts and times, which does nothing with them but filter."""

    @cache
    def compiled(*kinds: type) -> tuple[Any, ...]:
        query_set = build(*(_Blank(*each) for each in enumerate(kinds)))  # type: ignore[arg-type]
        compiler = query_set.query.get_compiler(DEFAULT_DB_ALIAS)
        return query_set, compiler, *compiler.as_sql()

    @wraps(build)
    def run(*values: *Values) -> list[Row]:
        query_set, compiler, sql, parameters = compiled(*map(type, values))
        compiler, query_set = copy(compiler), query_set.all()
        compiler.connection = connection = connections[DEFAULT_DB_ALIAS]
        filled = [
            each.output_field.get_db_prep_value(values[each.index], connection) if type(each) is _Blank else each
            for each in parameters
        ]
        compiler.as_sql = lambda: (sql, filled)
        query_set.query.get_compiler = lambda *_, **__: compiler
        return list(query_set)

    return run
