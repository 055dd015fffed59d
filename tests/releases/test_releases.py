"""Programs written against a release keep working, and what was stored with one opens whole."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import pytest

from tests.releases import interfaces

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/openapi.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=[each.name for each in RELEASES])


def read(path):
    return json.loads(path.read_text())


def as_much_as(old, new):
    """The new answer, without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_much_as(old[key], each) for key, each in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_much_as, old, new))
    return new


@each_release
def test_the_api_still_takes_and_gives_all_that_it_did(release):
    assert list(interfaces.breaks_of_openapi(read(release / "openapi.json"), interfaces.openapi())) == []


@each_release
def test_pages_commands_flags_and_functions_are_still_there(release):
    assert list(interfaces.breaks_of_interfaces(read(release / "interfaces.json"), interfaces.interfaces())) == []


@each_release
@pytest.mark.parametrize("kept_as", ["database", "backup"])
def test_a_stored_lab_opens_whole_and_goes_on(release, kept_as, bare_machine):
    """The backup goes into the tests' kind of database."""
    environment, data = bare_machine.environment, Path(bare_machine.environment["TRANCHE_DATA"])
    if kept_as == "database":
        environment["DATABASE_URL"] = ""
        data.mkdir()
        with closing(sqlite3.connect(data / "tranche.sqlite3")) as database:
            database.executescript((release / "database.sql").read_text())
    done = bare_machine.tranche(*["migrate"] if kept_as == "database" else ["restore", release / "backup.zip"])
    assert done.returncode == 0, done.stderr
    command = [sys.executable, "-m", "tests.releases.stored_lab", "answers", "go_on"]
    answers, went_on = map(json.loads, subprocess.check_output(command, env=environment).splitlines())
    stored = read(release / "answers.json")
    if kept_as == "backup":
        stored.pop("clusters")  # A restore ends every lease.
    assert as_much_as(stored, answers) == stored
    assert went_on == {"signs_in": True, "decides": ["start"], "discrepancies": []}


@pytest.mark.parametrize(
    ("schema", "change", "told"),
    [
        ("Job", lambda it: it["properties"].pop("gpus"), "has lost gpus"),
        ("Job", lambda it: it["properties"]["name"].update(nullable=True), "name differs on null"),
        ("Job", lambda it: it["properties"]["gpus"].update(type="string"), "gpus has another type"),
        ("JobRequestRequest", lambda it: it.update(required=["name"]), "now needs name"),
        ("JobRequestRequest", lambda it: it["properties"]["name"].update(maxLength=9), "name has a tighter maxLength"),
        ("JobRequestRequest", lambda it: it["properties"]["preset"]["enum"].pop(), "preset takes fewer values"),
    ],
)
def test_a_break_of_the_api_is_noticed(schema, change, told):
    released = read(RELEASES[0] / "openapi.json")
    change((later := deepcopy(released))["components"]["schemas"][schema])
    assert any(each.endswith(told) for each in interfaces.breaks_of_openapi(released, later))


@pytest.mark.parametrize(
    ("later", "told"),
    [
        ({}, ["f is gone"]),
        ({"f": ["a*", "b"]}, ["f has lost --c"]),
        ({"f": ["b", "a*", "--c"]}, ["f has another order"]),
        ({"f": ["a*", "b", "--c*"]}, ["f now needs --c"]),
        ({"f": ["a", "b", "d", "--e", "--c"]}, []),
    ],
)
def test_a_break_of_a_command_or_a_function_is_noticed(later, told):
    assert list(interfaces.breaks_of_interfaces({"f": ["a*", "b", "--c"]}, later)) == told
