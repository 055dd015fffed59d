"""A confirmation page shows what the real operation does, and so cannot leave anything out."""

from collections.abc import Callable
from typing import TypeVar

from django.db import transaction

Result = TypeVar("Result")


def run_and_roll_back(operation: Callable[[], Result]) -> Result:
    """Carry it out, and undo it. Nobody is told of it, and a refusal is raised as usual."""
    with transaction.atomic():
        result = operation()
        transaction.set_rollback(True)
    return result
