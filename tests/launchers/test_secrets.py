"""What launchers keep from jobs and from their own disks."""

import json
import os
import socket
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from launchers.journal import Journal, Stay
from launchers.protocol import Decision, Work
from portal.auth.token_secrets import new_secret
from tests.installation import TRANCHE

START = Decision(1, "start", 1, Work(1, 1, 1, 60, True, [], environment={"KEY": "hunter2"}), ["a"], 1, "", "a-token")


def files_with_a_secret(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if b"hunter2" in path.read_bytes() or b"a-token" in path.read_bytes()]


def test_a_journal_has_a_jobs_secrets_across_a_restart_until_it_has_started_and_no_longer(tmp_path):
    Journal(tmp_path / "journal").begin(START)
    journal = Journal(tmp_path / "journal")
    assert journal.stays[1].decision == START
    assert [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077] == []
    journal.stays[1].started_s = 1
    journal.save(journal.stays[1])
    assert files_with_a_secret(tmp_path) == []


def test_an_old_journal_is_rid_of_the_secrets_in_its_rows(tmp_path):
    Journal(tmp_path / "journal")
    with closing(sqlite3.connect(tmp_path / "journal")) as database, database:
        database.execute("INSERT INTO stays VALUES (1, NULL, ?)", [json.dumps(asdict(Stay(START, started_s=1)))])
    assert Journal(tmp_path / "journal").stays[1].started_s == 1
    assert files_with_a_secret(tmp_path) == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ([], "--jobs-as owner"),
        (["--host=gpu1"], "--jobs-as owner"),
        (["--jobs-as=owner", "--token=tranche_made-up-for-this-test"], "on a command line"),
    ],
)
def test_the_local_launcher_does_not_start_where_a_job_could_read_its_token(options, why):
    command = [*TRANCHE, "launcher", "local", *options]
    done = subprocess.run(command, env=os.environ | {"TRANCHE_TOKEN": "t"}, capture_output=True, text=True, timeout=60)
    assert (done.returncode, why in done.stderr) == (1, True)


@pytest.mark.parametrize("joined_by", [" ", "="])
def test_the_slurm_launcher_takes_its_token_off_its_command_line(joined_by):
    token = new_secret()
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = f"--url=http://127.0.0.1:{server.getsockname()[1]} --token{joined_by}{token}".split()
        with subprocess.Popen([*TRANCHE, "launcher", "slurm", *options]) as launcher:
            try:
                server.settimeout(60)
                with server.accept()[0] as connection:
                    request = connection.recv(4096).decode()
                    command_line = Path(f"/proc/{launcher.pid}/cmdline").read_text()
            finally:
                launcher.kill()
    assert (token in request, token in command_line, "slurm" in command_line) == (True, False, True)
