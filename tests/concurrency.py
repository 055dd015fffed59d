"""A committed lab, and threads that act on it at the same moment."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine
from django.db import connection

from budgets import append_only
from budgets.errors import Refusal


@pytest.fixture
def lab_of_many(transactional_db):
    """The lab, committed, so that threads see it."""
    from tests.lab import START, Lab

    with time_machine.travel(START, tick=False) as traveller:
        yield Lab(traveller)
    # SQLite is emptied by deleting, which the triggers refuse. Emptying it installs them again.
    for table in append_only.TABLES if connection.vendor == "sqlite" else ():
        connection.cursor().execute(f"DROP TRIGGER {table}_no_delete")


def at_once(*acts):
    """How many were not refused."""
    gate = threading.Barrier(len(acts))

    def run(act):
        try:
            gate.wait()
            act()
        except Refusal:
            return False
        finally:
            connection.close()
        return True

    with ThreadPoolExecutor(len(acts)) as threads:
        return sum(threads.map(run, acts))
