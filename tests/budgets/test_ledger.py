import pytest
from django.db import IntegrityError, transaction
from django.db.models import F

from budgets.models import AuditEntry, Budget, LedgerEntry
from scheduling.accounting.ledger_check import check_ledger
from scheduling.models import Attempt


@pytest.mark.parametrize("table", [LedgerEntry, AuditEntry])
def test_the_database_refuses_to_change_or_delete_an_entry(lab, table):
    lab.set_hours({lab.evals: 10})
    for change in (lambda: table.objects.update(reason="edited"), table.objects.all().delete):
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            change()


def test_the_check_finds_a_balance_that_has_been_tampered_with(lab):
    lab.set_hours({lab.evals: 10})
    assert check_ledger().discrepancies == []
    Budget.objects.filter(account=lab.evals).update(own_gpu_seconds=F("own_gpu_seconds") + 1)
    [found] = check_ledger().discrepancies
    assert "language/evals on h100 in 2027-Q1 holds 36001 GPU-seconds" in found


def test_the_check_finds_an_attempt_whose_times_no_longer_match_its_charges(lab):
    job = lab.run()
    lab.wait(minutes=10)
    lab.report(job, "ended")
    Attempt.objects.update(charged_from=F("ended_at"))
    [found] = check_ledger().discrepancies
    assert "should have been charged 0 GPU-seconds" in found
