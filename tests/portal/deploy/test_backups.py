"""Backups by the real commands, between SQLite and PostgreSQL."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.installation import TRANCHE

ROOT = Path(__file__).parents[3]
SQLITE = {"DATABASE_URL": ""}


class Place:
    """A data folder and its database."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment | {"TRANCHE_DATA": str(folder), "PYTHONPATH": str(ROOT)}

    def tranche(self, *arguments, **how):
        command = [*TRANCHE, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, timeout=300, **how)

    def do(self, *steps):
        """Functions of `backed_up`, and what they return."""
        command = [sys.executable, "-m", "tests.portal.deploy.backed_up", *steps]
        done = succeeds(subprocess.run(command, env=self.environment, capture_output=True, timeout=300))
        return [json.loads(line) for line in done.stdout.splitlines()]


def succeeds(done):
    assert done.returncode == 0, done.stderr.decode()
    return done


def refusal(done):
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1), done.stderr.decode()
    return done.stderr.decode()


def altered(backup, name, change):
    copy = backup.with_name("altered.zip")
    with zipfile.ZipFile(backup) as old, zipfile.ZipFile(copy, "w") as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return copy


def test_a_lab_moves_to_postgresql_and_back_and_each_backup_is_of_one_instant(needs_postgresql, machine, tmp_path):
    first = Place(tmp_path / "first", machine.environment | SQLITE)
    moved = Place(tmp_path / "moved", machine.environment)
    back = Place(tmp_path / "back", machine.environment | SQLITE)
    backup = tmp_path / "backup.zip"

    # The lab has had single sign-on, and the commands are run without its settings.
    sso = {"TRANCHE_OIDC_ISSUER": "https://sso.example.org", "TRANCHE_OIDC_CLIENT_ID": "tranche"}
    _, original = Place(first.folder, first.environment | sso).do("fill", "describe")
    succeeds(first.tranche("backup", backup))
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "is there already" in refusal(first.tranche("backup", backup))

    for place in (moved, back):
        place.folder.mkdir()
        shutil.copy(first.folder / "encryption-key", place.folder)
    shutil.copy(first.folder / "tranche.sqlite3", moved.folder)  # As when the data folder stays the same.
    assert succeeds(moved.tranche("restore", backup)).stderr == b""
    assert "holds a lab" in refusal(moved.tranche("restore", backup))
    too_long = altered(backup, "scheduling_node.jsonl", lambda text: text.replace(b'"node', b'"' + b"n" * 300))
    assert "scheduling_node does not fit" in refusal(moved.tranche("restore", too_long, "--replace"))
    piped = succeeds(moved.tranche("backup", "-")).stdout
    succeeds(back.tranche("restore", "-", "--keep-access", input=piped))
    short = altered(backup, "budgets_ledgerentry.jsonl", lambda text: text.split(b"\n", 1)[1])
    assert "damaged in the table budgets_ledgerentry" in refusal(back.tranche("restore", short, "--replace"))

    for place in (moved, back):
        described, went_on, torn = Place(place.folder, place.environment | sso).do(
            "describe", "go_on", "save_while_written_to"
        )
        assert described == original
        assert went_on == {"refused": 2, "reused_ids": [], "old_lease_holds": False, "discrepancies": []}
        assert torn == {"written_meanwhile": 2, "of_them_saved": 0}


@pytest.mark.parametrize(("contents", "told"), [(b"PK\x03\x04 cut short", "cut short"), (None, "No such file")])
def test_what_is_no_backup_is_refused_in_one_line(bare_machine, tmp_path, contents, told):
    if contents:
        (tmp_path / "backup.zip").write_bytes(contents)
    assert told in refusal(
        Place(tmp_path / "data", bare_machine.environment).tranche("restore", tmp_path / "backup.zip")
    )


def test_a_real_lab_is_never_restored_into_the_demo(bare_machine, tmp_path):
    (tmp_path / "this-is-a-demo").touch()
    assert "holds the demo" in refusal(Place(tmp_path, bare_machine.environment).tranche("restore", "-"))
