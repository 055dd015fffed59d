import pytest

from budgets import clock
from budgets.errors import Conflict
from budgets.periods import current_period, period_at
from governance import alerts
from governance.plans import edits
from governance.quarters.closing import close_quarter
from governance.quarters.overview import quarters
from governance.quarters.settlement import CarryOver
from scheduling.accounting.ledger_check import check_ledger
from scheduling.accounting.slurm.budgets import sacctmgr_input
from scheduling.models import Cluster
from tests.lab import HOUR

SECOND_QUARTER_H = 91 * 24


def turn(lab):
    ended = current_period()
    lab.traveller.move_to(ended.ends_at)
    Cluster.objects.update(metered_until=clock.now())
    return ended


@pytest.fixture
def unplanned(lab):
    """The second quarter's start. The first gave pretraining 2 GPUs and detection 1, and 5 % of that was carried."""
    lab.set_hours({lab.pretraining: 2 * 90 * 24, lab.detection: 90 * 24})
    lab.publish(edits.cap(lab.cluster, lab.detection, 4))
    close_quarter(actor=lab.leader, period=turn(lab), carry_over=CarryOver("capped", 5), reason="As agreed")
    return current_period()


def test_the_budget_is_the_provisional_one_plus_the_carry_and_only_the_carry_can_move(lab, unplanned):
    lab.use(lab.evals, 1, 1)
    lab.use(lab.pretraining, 8, 30)
    outlook = lab.pace(lab.pretraining)
    assert outlook.budget_gpu_seconds == (2 * SECOND_QUARTER_H + 216) * HOUR
    assert (outlook.status, outlook.overdraft_gpu_seconds) == ("ahead of pace", 0)
    assert outlook.owed_gpu_seconds == pytest.approx(outlook.due_gpu_seconds * 30 / 31, rel=0.001)
    assert quarters()[2].budget_gpu_seconds == lab.pace(lab.root).budget_gpu_seconds
    alerts.raise_alerts()
    assert lab.inbox(lab.researcher) == []
    with pytest.raises(Conflict, match="provisional cannot move"):
        lab.move(lab.detection, lab.evals, 108)
    lab.move(lab.detection, lab.evals, 100)


def test_a_provisional_budget_that_is_spent_raises_its_alert(lab, unplanned):
    lab.use(lab.detection, 4, 25 * 24)
    alerts.raise_alerts()
    assert lab.inbox(lab.outsider) == ["vision/detection has spent its budget on h100"]


def test_the_slurm_export_has_the_provisional_budgets_and_caps_and_says_so(lab, unplanned):
    text, warnings = sacctmgr_input(lab.cluster, unplanned)
    assert f"'detection':Fairshare=2292:GrpTRESMins=gres/gpu={2292 * 60}:GrpTRES=gres/gpu=4" in text
    assert "provisional" in warnings[0]


def test_the_close_freezes_the_budget_that_was_shown_and_changes_no_later_provisional_one(lab, unplanned):
    lab.use(lab.pretraining, 8, 30)
    lab.pace(lab.root)
    turn(lab)
    shown, later = lab.pace(lab.pretraining, unplanned), lab.pace(lab.pretraining).provisional_gpu_seconds
    closed = close_quarter(actor=lab.leader, period=unplanned, carry_over=CarryOver(), reason="As agreed")
    frozen = lab.pace(lab.pretraining, unplanned)
    assert (frozen.budget_gpu_seconds, frozen.due_gpu_seconds) == (shown.budget_gpu_seconds, shown.due_gpu_seconds)
    assert (closed.total.overdraft_gpu_seconds, frozen.provisional_gpu_seconds) == (0, 0)
    assert lab.pace(lab.pretraining).provisional_gpu_seconds == later == 2 * 92 * 24 * HOUR
    assert check_ledger().discrepancies == []


def test_carried_hours_do_not_go_on_in_the_next_provisional_rate(lab):
    lab.set_hours({lab.pretraining: 90 * 24})
    lab.set_hours({lab.pretraining: SECOND_QUARTER_H}, period=period_at(current_period().ends_at))
    close_quarter(actor=lab.leader, period=turn(lab), carry_over=CarryOver("all"), reason="As agreed")
    turn(lab)
    assert lab.pace(lab.pretraining).budget_gpu_seconds == 92 * 24 * HOUR
