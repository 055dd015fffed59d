import json
import os
import time

import pytest

from launchers.local import doctor
from tests.launchers.local.premises import ME, Premises

SOUND = {"python": [3, 9], "login_uid": 0, "user_uid": 1000, "gpus": 8, "file_system": "nfs4"}


def troubles(found):
    return [f"{each.subject} {each.verdict} {each.text}" for each in found.findings if each.verdict != "ok"]


def test_real_hosts_are_probed_and_left_as_they_were(tmp_path, monkeypatch):
    site = Premises(tmp_path)
    site.script("nvidia-smi", "#!/bin/sh\necho GPU-aa; echo GPU-bb\n")
    (tmp_path / "c.off").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    before = set(tmp_path.iterdir())
    found = doctor.examine({"a": None, "b": 1, "c": None}, [str(tmp_path / "remote")], ME, "/dev/shm/jobs")
    silent, rights, workdir = troubles(found)
    assert ("c (exit status 255)" in silent, "launcher's rights" in rights, "on a, b, so" in workdir) == (True,) * 3
    assert ([(node.name, node.gpus) for node in found.nodes], set(tmp_path.iterdir())) == ([("a", 2), ("b", 1)], before)
    site.script("nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    assert "here (Driver/library version mismatch)" in troubles(doctor.examine({"here": None}, [], ME, ""))[0]


@pytest.mark.parametrize(
    ("said", "jobs_as", "expected"),
    [
        ({}, "owner", ""),
        ({}, "jobs", ""),
        ({}, "", "users problem The launcher does not start without --jobs-as"),
        ({"user_uid": None}, "jobs", "users problem There is no user “jobs” on a, b"),
        ({"login_uid": 1000}, "owner", "users problem Only root"),
        ({"login_uid": 1001}, "jobs", "users problem Only root"),
        ({"python": [3, 6]}, "owner", "python problem Install Python 3.9"),
        ({"gpus": 0}, "owner", "GPUs problem nvidia-smi finds no GPU on a (it lists none)"),
        ({"gpus": 3}, "owner", "GPUs advice nvidia-smi lists fewer than are given on b (3 of 4)"),
        ({"now": 0}, "owner", "clock advice These differ"),
    ],
)
def test_each_fault_of_a_host_is_named(monkeypatch, said, jobs_as, expected):
    monkeypatch.setattr(doctor, "LARGEST_SKEW_S", 600)
    shell = ["sh", "-c", 'echo "$0"', json.dumps(SOUND | {"now": time.time()} | said)]
    first, *_ = [*troubles(doctor.examine({"a": None, "b": 4}, shell, jobs_as, "")), ""]
    assert first.startswith(expected) if expected else not first
