"""A backup's file: a ZIP with a manifest, and for each table a file with one JSON array on each line."""

import io
import json
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import IO

from budgets.errors import Refusal
from portal.backups.tables import Migration, Row

FORMAT = 1
MANIFEST = "manifest.json"
LEFT_EMPTY = ("django_session", "portal_invitation", "portal_signinattempt")
"""The rows of these tables are about signing in. They are neither saved nor, if a backup has them, restored."""
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    NotImplementedError,
)


@dataclass(frozen=True)
class Contents:
    columns: list[str]
    rows: int
    last_id: int


@dataclass(frozen=True)
class Manifest:
    version: str
    made_at: str
    migrations: list[Migration]
    secret_key: str = field(repr=False)
    """The data folder's secret key, encrypted. If a setting gives the key, an empty text is encrypted instead."""
    is_encrypted: bool = True
    """False in a backup of 0.1.0, which has its secret key, like all else, in the clear."""
    tables: dict[str, Contents] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.tables.values())


def write_rows(archive: zipfile.ZipFile, table: str, rows: Iterable[Row]) -> int:
    count = 0
    with io.TextIOWrapper(archive.open(f"{table}.jsonl", "w", force_zip64=True), "ascii") as lines:
        for row in rows:
            lines.write(json.dumps(row) + "\n")
            count += 1
    return count


def write_manifest(archive: zipfile.ZipFile, manifest: Manifest) -> None:
    archive.writestr(MANIFEST, json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1))


class Archive:
    """A backup file, open for reading. ZIP's checksums and the manifest's row counts detect corruption."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
            fields = json.loads(self._zip.read(MANIFEST))
            if fields["format"] != FORMAT:
                raise Refusal(f"This backup needs a later version of Tranche: {fields['version']} made it.")
            tables = {name: Contents(**each) for name, each in fields["tables"].items()}
            migrations = [(app, name) for app, name in fields["migrations"]]
            secret_key = fields["secret_key"], fields.get("is_encrypted", False)
            self.manifest = Manifest(fields["version"], fields["made_at"], migrations, *secret_key, tables)
        except _READ_ERRORS:
            raise Refusal("This is not a file that `tranche backup` has made, or it is cut short.") from None

    def last_row(self, table: str) -> Row:
        """Empty if the table is."""
        return next(iter(deque(self.rows(table), maxlen=1)), [])

    def rows(self, table: str) -> Iterator[Row]:
        contents, count = self.manifest.tables[table], 0
        damaged = Refusal(f"The backup is damaged in the table {table}.")
        try:
            with io.TextIOWrapper(self._zip.open(f"{table}.jsonl"), "utf-8") as lines:
                for row in map(json.loads, lines):
                    if len(row) != len(contents.columns):
                        raise damaged
                    count += 1
                    yield row
        except _READ_ERRORS:
            raise damaged from None
        if count != contents.rows:
            raise damaged
