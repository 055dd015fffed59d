"""The references for the command line and the settings say what the code does."""

import re
from pathlib import Path

from portal.runtime.data_folder import DEFAULT_DATA
from tests.docs import command_line

ROOT = Path(__file__).parents[2]
SET_BY_THE_REPLAY = {"TRANCHE_CLOCK_SPEED", "TRANCHE_CLOCK_ORIGIN"}


def documented_defaults():
    page = (ROOT / "docs/reference/settings.md").read_text()
    return dict(re.findall(r"^\| `([A-Z_]+)` \| ?(.*?) \|", page, re.MULTILINE))


def test_the_command_line_reference_is_up_to_date():
    assert command_line.PAGE.read_text() == command_line.reference(), "Run python -m tests.docs.command_line"


def test_the_settings_page_lists_every_variable_that_is_read_and_no_other():
    sources = ("portal/settings.py", "portal/runtime/data_folder.py", "docker-compose.yml")
    text = "".join((ROOT / source).read_text() for source in sources)
    read = set(re.findall(r'(?:"|\$\{)(TRANCHE_[A-Z_]+|[A-Z]+_URL)[":]', text))
    assert set(documented_defaults()) == read - SET_BY_THE_REPLAY


def test_the_settings_page_gives_the_defaults_of_the_code():
    source = (ROOT / "portal/settings.py").read_text()
    defaults = {"TRANCHE_DATA": DEFAULT_DATA}
    defaults |= dict(re.findall(r'"(TRANCHE_\w+)", (\d+),', source))
    defaults |= dict(re.findall(r'"(TRANCHE_\w+)", ""\) or "([^"]+)"', source))
    defaults |= dict.fromkeys(re.findall(r'"(TRANCHE_\w+)", False', source), "off")
    assert len(defaults) > 10
    assert {name: documented_defaults()[name] for name in defaults} == {
        name: f"`{value}`" for name, value in defaults.items()
    }
