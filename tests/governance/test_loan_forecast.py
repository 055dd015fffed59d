from datetime import timedelta

import pytest

from budgets.periods import current_period
from budgets.tree import Tree
from governance import loans
from governance.outlook import Outlooks
from governance.quarters.settlement import CarryOver, Settlement
from tests.lab import HOUR, START

DAY = timedelta(days=1)
GPU_DAY = 24 * HOUR


def lend(lab, borrowers_gpus):
    """Both are entitled to 2 GPUs, and the lender uses them. On day 2 it lends 4 GPUs until day 12."""
    lab.set_hours({lab.pretraining: 2 * 90 * 24, lab.evals: 2 * 90 * 24})
    lab.run(lab.pretraining, gpus=2)
    lab.run(lab.evals, gpus=borrowers_gpus)
    lab.wait(days=2)
    return lab.move(lab.pretraining, lab.evals, 40 * 24, "loan", ends_at=START + 12 * DAY)


@pytest.mark.parametrize(("borrowers_gpus", "returned_gpu_days"), [(1, 40), (3, 30), (8, 0)])
def test_the_outlook_and_the_preview_of_the_close_forecast_what_a_loan_then_returns(
    lab, borrowers_gpus, returned_gpu_days
):
    loan, returned = lend(lab, borrowers_gpus), returned_gpu_days * GPU_DAY
    lender, borrower = lab.pace(lab.pretraining), lab.pace(lab.evals)
    assert (lender.loan_return_gpu_seconds, borrower.loan_return_gpu_seconds) == (returned, -returned)
    assert lender.shortfall_gpu_seconds == 40 * GPU_DAY - returned
    alone = Outlooks(Tree.load(), current_period(), lab.cluster, lab.pretraining)[lab.pretraining.pk]
    assert (alone.shortfall_gpu_seconds, alone.runs_out_at) == (lender.shortfall_gpu_seconds, lender.runs_out_at)

    preview = Settlement(Tree.load(), current_period(), CarryOver())
    assert [each.returned_gpu_seconds for each in preview.endings] == [returned]
    for each in (lender, borrower):
        line = preview.lines()[each.account.pk]
        assert line.overdraft_gpu_seconds == each.shortfall_gpu_seconds
        assert line.lapsed_gpu_seconds == each.surplus_gpu_seconds

    lab.wait(days=10)
    loans.settle_at_its_end(loan)
    loan.refresh_from_db()
    assert loan.returned_gpu_seconds == returned
    for before in (lender, borrower):
        after = lab.pace(before.account)
        assert (after.shortfall_gpu_seconds, after.runs_out_at) == (before.shortfall_gpu_seconds, before.runs_out_at)


def test_a_top_up_that_ends_before_it_can_be_used_does_not_hide_a_shortfall(lab):
    lab.set_hours({lab.evals: 90 * 24})
    lab.run(lab.evals, gpus=2)
    lab.wait(days=2)
    lab.move(None, lab.evals, 100 * 24, "top-up", ends_at=START + 12 * DAY)
    outlook = lab.pace(lab.evals)
    assert (outlook.shortfall_gpu_seconds, outlook.runs_out_at) == (80 * GPU_DAY, START + 50 * DAY)


def test_a_lender_read_alone_still_follows_the_chain_of_loans_to_its_end(lab):
    lab.set_hours(dict.fromkeys([lab.pretraining, lab.evals, lab.detection], 2 * 90 * 24))
    for lender, borrower, days in [(lab.pretraining, lab.evals, 12), (lab.evals, lab.detection, 10)]:
        lab.move(lender, borrower, 40 * 24, "loan", ends_at=START + days * DAY)
    lab.run(lab.detection, gpus=3)
    lab.wait(days=2)
    whole = Outlooks(Tree.load(), current_period(), lab.cluster)
    alone = Outlooks(Tree.load(), current_period(), lab.cluster, lab.pretraining)
    assert alone.loan_returns() == whole.loan_returns()
    assert sorted(alone.loan_returns().values()) == [30 * GPU_DAY, 40 * GPU_DAY]
