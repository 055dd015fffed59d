"""Programs written against a release keep working."""

import json
import sqlite3
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import pytest

from launchers.journal import Journal
from tests.releases import api_schema, interfaces

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/openapi.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=[each.name for each in RELEASES])


def read(path):
    return json.loads(path.read_text())


@each_release
def test_the_api_still_takes_and_gives_all_that_it_did(release):
    assert list(api_schema.breaks_of_openapi(read(release / "openapi.json"), api_schema.openapi())) == []


@each_release
def test_commands_files_settings_the_client_and_drivers_still_work_as_documented(release):
    now = interfaces.interfaces(release / "samples")
    assert list(interfaces.breaks_of_interfaces(read(release / "interfaces.json"), now)) == []


@each_release
def test_a_launchers_journal_still_holds_its_running_attempt(release, tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal")) as database:
        database.executescript((release / "journal.sql").read_text())
    [stay] = Journal(tmp_path / "journal").live()
    assert (stay.attempt, stay.handle, stay.decision.job.command) == (7, {"pid": 42}, ["train"])
    assert [event.kind for event in stay.unacknowledged()] == ["started"]


@pytest.mark.parametrize(
    ("schema", "change", "told"),
    [
        ("Job", lambda it: it["properties"].pop("gpus"), "has lost gpus"),
        ("Job", lambda it: it["properties"]["name"].update(nullable=True), "name differs on null"),
        ("Job", lambda it: it["properties"]["gpus"].update(type="string"), "gpus has another type"),
        ("JobRequestRequest", lambda it: it.update(required=["name"]), "now needs name"),
        ("JobRequestRequest", lambda it: it["properties"]["name"].update(maxLength=9), "name has a tighter maxLength"),
        ("JobRequestRequest", lambda it: it["properties"]["preset"]["enum"].pop(), "preset has lost values"),
        ("Job", lambda it: it["properties"]["state"].update(enum=["QUEUED", "RUNNING"]), "state has lost values"),
        ("Job", lambda it: it["properties"]["submitted_at"].update(format="date"), "submitted_at has another format"),
        ("JobRequestRequest", lambda it: it["properties"]["name"].update(pattern="^[a-z]+$"), "has a new pattern"),
        ("NewClusterRequest", lambda it: it["properties"]["gpu_model"].update(default="A"), "has another default"),
        ("User", lambda it: it["properties"]["email"]["oneOf"][0].update(type="integer"), "has another type"),
    ],
)
def test_a_break_of_the_api_is_noticed(schema, change, told):
    released = read(RELEASES[0] / "openapi.json")
    change((later := deepcopy(released))["components"]["schemas"][schema])
    assert any(each.endswith(told) for each in api_schema.breaks_of_openapi(released, later))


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
