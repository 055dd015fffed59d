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


def pytest_addoption(parser):
    parser.addoption("--share", action="store_true", help="Run only this stack's share, as CI does on each of the two.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--share"):
        here = "production" if os.environ.get("DATABASE_URL") else "embedded"
        config.hook.pytest_deselected(items=[item for item in items if here not in _stacks_for(item)])
        items[:] = [item for item in items if here in _stacks_for(item)]


def _stacks_for(item):
    """The ledger, the scheduler and the faults are tested on both. To keep CI short, all else is tested on one."""
    fixtures = set(item.fixturenames)
    if item.nodeid.startswith("tests/system/test_faults"):
        return {"embedded", "production"}
    if "needs_postgresql" in fixtures or item.nodeid.startswith("tests/portal/deploy/"):
        return {"production"}
    if "page" in fixtures or item.get_closest_marker("any_stack"):
        return {"embedded"}
    if item.nodeid.startswith(("tests/portal/", "tests/governance/", "tests/planning/", "tests/system/test_loop")):
        return {"production"}
    uses_database = {"db", "machine", "bare_machine"} & fixtures or item.get_closest_marker("django_db")
    is_core = item.nodeid.startswith(("tests/budgets/", "tests/scheduling/"))
    return {"embedded", "production"} if uses_database and is_core else {"embedded"}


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
