"""Record a release, for the tests that hold later versions to it: python -m tests.releases.freeze"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import django

from tests.installation import TRANCHE


def write(path, data):
    """A line for each entry of the first levels, which keeps the file short and its changes readable."""

    def lines(value, depth):
        if not (depth and isinstance(value, dict) and value):
            return json.dumps(value, ensure_ascii=False)
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {lines(each, depth - 1)}" for key, each in value.items()) + "\n}"

    path.write_text(lines(data, 3 if path.name == "openapi.json" else 1) + "\n")


def main(data):
    (folder := Path(__file__).with_name(version("tranche"))).mkdir()
    os.environ |= {"TRANCHE_DATA": data, "DATABASE_URL": "", "REDIS_URL": "", "TRANCHE_SECRET_KEY": "of-no-lab"}
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    subprocess.check_output([*TRANCHE, "migrate"])
    told = subprocess.check_output([sys.executable, "-m", "tests.releases.stored_lab", "fill", "answers"])
    write(folder / "answers.json", json.loads(told.splitlines()[-1]))
    with closing(sqlite3.connect(Path(data, "tranche.sqlite3"))) as database:
        (folder / "database.sql").write_text("".join(f"{line}\n" for line in database.iterdump()))
    subprocess.check_output([*TRANCHE, "backup", folder / "backup.zip"])

    django.setup()
    from tests.releases import interfaces

    write(folder / "openapi.json", interfaces.openapi())
    write(folder / "interfaces.json", interfaces.interfaces())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
