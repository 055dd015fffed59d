"""For migrations that remove a secret: a database leaves what was deleted in its files until it writes them afresh."""

from django.db.backends.base.base import BaseDatabaseWrapper


def erase_deleted(connection: BaseDatabaseWrapper, *tables: str) -> None:
    """On SQLite this cannot be done in a transaction, and covers the whole database."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return
        # Unlike VACUUM FULL, this works in the transaction of a restore.
        for table in tables:
            cursor.execute(f"CLUSTER {table} USING {table}_pkey")
            cursor.execute(f"ALTER TABLE {table} SET WITHOUT CLUSTER")
