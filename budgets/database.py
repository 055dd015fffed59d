from django.db import connection


def analyse() -> None:
    """Without statistics SQLite picks poor indexes in large tables. PostgreSQL gathers its own."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA analysis_limit=20000")
            cursor.execute("ANALYZE")
