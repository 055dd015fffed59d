"""Writing a snapshot of the whole database. It blocks no writer, so it is safe while Tranche runs."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO

from django.conf import settings
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from budgets.encryption import encrypt
from budgets.errors import Refusal
from portal.backups import archive
from portal.backups.archive import Contents, Manifest
from portal.backups.tables import tables_after


def save(file: IO[bytes]) -> Manifest:
    with _one_instant(), zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        if not (migrations := sorted(MigrationRecorder(connection).applied_migrations())):
            raise Refusal("This database is empty, so there is nothing to back up.")
        key = encrypt(settings.SECRET_KEY if settings.KEEPS_OWN_KEY else "")
        manifest = Manifest(version("tranche"), timezone.now().isoformat(timespec="seconds"), migrations, key)
        for table in tables_after(migrations):
            rows = archive.write_rows(zipped, table.name, () if table.name in archive.LEFT_EMPTY else table.read())
            manifest.tables[table.name] = Contents(table.columns, rows, table.last_id())
        archive.write_manifest(zipped, manifest)
    return manifest


@contextmanager
def _one_instant() -> Iterator[None]:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with transaction.atomic():
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                yield
            return
        # Not `atomic`, which takes SQLite's write lock.
        cursor.execute("BEGIN DEFERRED")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
