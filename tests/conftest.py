import os

import pytest
import time_machine
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.installation", "tests.servers"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def lab(db):
    """The small lab, with the clock stopped at the start of a quarter."""
    from tests.lab import START, Lab

    with time_machine.travel(START, tick=False) as traveller:
        yield Lab(traveller)


def pytest_itemcollected(item):
    if item.nodeid.startswith(("tests/portal/", "tests/governance/")):
        return  # CI runs all of these in its second pass, on PostgreSQL.
    fixtures = set(item.fixturenames)
    if "page" in fixtures or not ({"db", "machine", "bare_machine"} & fixtures or item.get_closest_marker("django_db")):
        item.add_marker("any_stack")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip_in_ci((yield))


def _no_skip_in_ci(report):
    if report.skipped and os.environ.get("TRANCHE_TESTS_MUST_RUN"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr}"
    return report
