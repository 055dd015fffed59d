from django.db import connection, transaction

FROZEN_AFTER_S = 60
_ADMISSIONS_KEY = 7_100_001


def lock(table: str, condition: str) -> None:
    """Hold some rows until the transaction ends."""
    _take(f"SELECT 1 FROM {table} WHERE {condition} FOR NO KEY UPDATE")


def lock_admissions(*, shared: bool) -> None:
    """Submissions share this lock. Whatever must find every job of a project, person or cluster holds it alone.

    So a job is either seen by the archiving of its project or refused after it. Take it before any cluster's lock.
    """
    _take(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({_ADMISSIONS_KEY})")


def _take(statement: str) -> None:
    """SQLite needs no statement: it has held the whole database since the transaction began.

    PostgreSQL is told to end the transaction if it then idles for long, so that a frozen process loses its locks.
    """
    if not connection.in_atomic_block:
        raise transaction.TransactionManagementError("A lock needs a transaction.")
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER_S}s'; {statement}")


def analyse() -> None:
    """Without statistics SQLite picks poor indexes in large tables. PostgreSQL gathers its own."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA analysis_limit=20000")
            cursor.execute("ANALYZE")
