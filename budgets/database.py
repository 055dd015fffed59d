from django.db import connection, transaction

FROZEN_AFTER_S = 60


def lock(table: str, condition: str) -> None:
    """Hold some rows until the transaction ends. SQLite has held the whole database since it began.

    PostgreSQL ends the transaction if its process then says nothing for long, so one that is frozen stops nobody.
    """
    if not connection.in_atomic_block:
        raise transaction.TransactionManagementError("A lock needs a transaction.")
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER_S}s'; "
                f"SELECT 1 FROM {table} WHERE {condition} FOR NO KEY UPDATE"
            )


def analyse() -> None:
    """Without statistics SQLite picks poor indexes in large tables. PostgreSQL gathers its own."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA analysis_limit=20000")
            cursor.execute("ANALYZE")
