"""Every row of a database, read without Django, and how two such readings differ."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg


def connect(environment):
    if url := environment.get("DATABASE_URL"):
        return closing(psycopg.connect(url, autocommit=True))
    return closing(sqlite3.connect(Path(environment["TRANCHE_DATA"], "tranche.sqlite3")))


def load(environment, dump):
    with connect(environment) as database:
        (database.executescript if isinstance(database, sqlite3.Connection) else database.execute)(dump)


def drop_all(environment):
    if environment.get("DATABASE_URL"):
        load(environment, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    else:
        Path(environment["TRANCHE_DATA"], "tranche.sqlite3").unlink()


def read(environment):
    """By table, the rows by their key. A table without an id has its key in the first column."""
    with connect(environment) as database:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        if isinstance(database, sqlite3.Connection):
            listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
        tables = {}
        for (name,) in database.execute(listing).fetchall():
            cursor = database.execute(f'SELECT * FROM "{name}"')
            rows = [dict(zip((each[0] for each in cursor.description), row, strict=True)) for row in cursor]
            key = "id" if rows and "id" in rows[0] else cursor.description[0][0]
            tables[name] = {row[key]: row for row in rows}
        return tables


def differences(before, after):
    """`table` for each that has lost a row, and `table.column` for each that is gone or has another value."""
    found = set()
    for table, rows in before.items():
        for key, row in rows.items():
            if (later := after.get(table, {}).get(key)) is None:
                found.add(table)
            else:
                found |= {f"{table}.{name}" for name, value in row.items() if later.get(name, ...) != value}
    return found
