"""Bounding a search of a large table by its ids, which count up but for the leap that each restore makes."""

from django.db.models import Max, Min, Model


def id_below(model: type[Model], top: int, count: int) -> int:
    """An id such that about `count` rows lie above it and up to `top`. It is 0 or less if there are no more."""
    rows = model._default_manager
    while (bottom := top - count) > 0:
        lowest = rows.filter(pk__gt=bottom).aggregate(id=Min("pk", default=top + 1))["id"]
        if lowest == bottom + 1:
            break
        count -= top + 1 - min(lowest, top + 1)
        top = rows.filter(pk__lte=bottom).aggregate(id=Max("pk", default=0))["id"]
    return bottom
