"""Deleting rows, and naming all that the database takes with them."""

from collections.abc import Iterator
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model, QuerySet
from django.db.models.deletion import Collector


def delete_and_name(rows: QuerySet[Any]) -> list[str]:
    """The names come from the collector that does the deleting, so a table that is added later cannot be forgotten.

    They leave out the rows that were asked for. A row whose model says what it is, in `described`, is named; others
    are counted.
    """
    collector = Collector(DEFAULT_DB_ALIAS)
    collector.collect(list(rows))
    found = [*collector.data.items(), *((each.model, each) for each in collector.fast_deletes)]
    names = sorted(name for model, gone in found if model is not rows.model for name in _names(model, gone))
    collector.delete()
    return names


def _names(model: type[Model], gone: Any) -> Iterator[str]:
    if hasattr(model, "described"):
        yield from (each.described for each in gone)
    elif count := gone.count() if isinstance(gone, QuerySet) else len(gone):
        yield f"{count:,} {model._meta.verbose_name if count == 1 else model._meta.verbose_name_plural}"
