"""Previews: a confirmation page runs the real operation in a transaction that is rolled back."""

from collections.abc import Callable
from typing import TypeVar

from django.db import transaction

Result = TypeVar("Result")


def run_and_roll_back(operation: Callable[[], Result]) -> Result:
    """Return the operation's result and undo its writes and notifications. A refusal is raised as usual."""
    with transaction.atomic():
        result = operation()
        transaction.set_rollback(True)
    return result
