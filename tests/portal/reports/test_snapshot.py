"""An export reads one state of the database, while others go on writing."""

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from budgets.accounts import found_lab
from budgets.models import User
from budgets.periods import current_period
from portal.reports.report import Report
found_lab(founder=User.objects.create(username="first"), name="Lab")
with Report(current_period()).snapshot():
    before = User.objects.count()
    ThreadPoolExecutor().submit(User.objects.create, username="second").result()
    during = User.objects.count()
print(before, during, User.objects.count())
"""


def test_a_write_neither_waits_for_an_export_nor_shows_in_it(machine):
    assert machine.python(SCRIPT) == "1 1 2"
