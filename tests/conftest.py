import gc
import os

import pytest
import time_machine
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.concurrency", "tests.installation", "tests.servers"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def lab(db):
    """The small lab, with the clock stopped at the start of a quarter."""
    from tests.lab import START
    from tests.lab_copies import small_lab

    with time_machine.travel(START, tick=False) as traveller:
        yield small_lab(traveller)


def pytest_collection_finish():
    """Each full pass of the garbage collector would otherwise go over all loaded code and every collected test."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--share", action="store_true", help="Run only this stack's share, as CI does on each of the two.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--share"):
        here = "production" if os.environ.get("DATABASE_URL") else "embedded"
        config.hook.pytest_deselected(items=[item for item in items if here not in _stacks_for(item)])
        items[:] = [item for item in items if here in _stacks_for(item)]


ON_BOTH = (
    "system/test_faults",
    "budgets/test_ledger",
    "scheduling/cycle/",
    "scheduling/launcher_protocol/",
    "scheduling/accounting/test_slurm_accounting",
    "releases/test_stored_labs.py::test_a_stored_lab_opens_whole_and_goes_on[0.1.0/full",
)
ON_PRODUCTION = ("portal/", "governance/", "planning/", "notifications/", "releases/", "system/test_loop")
ON_PRODUCTION += ("browser/test_governance", "browser/test_operations")


def _stacks_for(item):
    """The ledger, the cycle and the faults are tested on both. To keep CI short, all else is tested on one."""
    name = item.nodeid.removeprefix("tests/")
    if name.startswith(ON_BOTH):
        return {"embedded", "production"}
    return {"production"} if name.startswith(ON_PRODUCTION) else {"embedded"}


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
