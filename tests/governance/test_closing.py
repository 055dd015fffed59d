from datetime import timedelta

import pytest
from django.db import IntegrityError, transaction

from budgets import accounts, clock, ledger
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Budget, FrozenFigures, LedgerEntry
from budgets.periods import current_period, find_period
from budgets.tree import Tree
from governance import alerts, archiving, manual_refunds
from governance.quarters import reminders
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver, Settlement
from portal.api.budgets.serializers import PaceSerializer
from scheduling.accounting.ledger_check import check_ledger
from scheduling.models import Cluster
from tests.lab import HOUR

ALL = CarryOver("all")


@pytest.fixture
def first(lab):
    """The first quarter, ten days before its end."""
    lab.wait(days=80)
    Cluster.objects.update(metered_until=clock.now())
    lab.set_hours({lab.language: 1500, lab.pretraining: 1000, lab.evals: 200, lab.detection: 50})
    return current_period()


def go_to_end(lab, period, **after):
    lab.traveller.move_to(period.ends_at + timedelta(**after))


def close(lab, period, carry_over=ALL, **details):
    return close_quarter(period=period, carry_over=carry_over, **{"actor": lab.leader, "reason": "As agreed"} | details)


@pytest.mark.parametrize(
    ("carry_over", "carried"),
    [(CarryOver(), [0, 0, 0, 0]), (CarryOver("capped", 25), [250, 40, 365, 0]), (ALL, [920, 40, 1260, 0])],
)
def test_what_is_left_is_carried_by_policy_as_previewed_and_an_overdraft_is_not(lab, first, carry_over, carried):
    for project, hours in [(lab.pretraining, 10), (lab.evals, 20), (lab.detection, 10)]:
        lab.use(project, 8, hours)
    go_to_end(lab, first, days=1)
    preview = Settlement(Tree.load(), first, carry_over)
    assert close(lab, first, carry_over).lines() == preview.lines()
    assert lab.hours(lab.pretraining, lab.evals, lab.language, lab.detection) == carried
    assert (
        lab.pace(lab.pretraining).to_come_gpu_seconds
        == lab.pace(lab.pretraining).budget_gpu_seconds - lab.pace(lab.pretraining).due_gpu_seconds
    )
    total = preview.total
    assert (total.overdraft_gpu_seconds, total.lapsed_gpu_seconds) == (30 * HOUR, (1260 - carried[2]) * HOUR)
    assert lab.hours(lab.pretraining, period=first) == [1000]
    assert (first.state, check_ledger().discrepancies) == ("closed", [])


def test_carried_hours_come_on_top_of_the_new_plan_and_an_archived_account_gets_none(lab, first):
    go_to_end(lab, first)
    archiving.archive(actor=lab.leader, account=lab.evals)
    lab.set_hours({lab.pretraining: 34_000})
    [caution] = Settlement(Tree.load(), first, ALL).cautions
    assert "106 GPU-hours more than h100 can deliver" in caution
    close(lab, first)
    assert lab.hours(lab.pretraining, lab.evals) == [35_000, 0]


def test_a_running_job_is_split_at_the_edge_and_goes_on(lab, first):
    go_to_end(lab, first, minutes=-90)
    job = lab.run(gpus=4)
    go_to_end(lab, first, minutes=20)
    assert close(lab, first).split_attempts == 1
    lab.wait(minutes=100)
    lab.report(job, "ended")
    before, after = lab.pace(lab.pretraining, first), lab.pace(lab.pretraining)
    assert (before.used_gpu_seconds, before.adjustment_gpu_seconds, after.used_gpu_seconds) == (6 * HOUR, 0, 8 * HOUR)


def test_a_loan_goes_back_before_anything_is_carried_and_what_was_spent_stays_a_debt(lab, first):
    loan = lab.move(lab.pretraining, lab.detection, 100, "loan", ends_at=first.ends_at)
    lab.use(lab.detection, 8, 10)
    go_to_end(lab, first)
    [ending] = Settlement(Tree.load(), first, ALL).endings
    close(lab, first)
    loan.refresh_from_db()
    assert (ending.returned_gpu_seconds, ending.debt_gpu_seconds) == (70 * HOUR, 30 * HOUR)
    assert (loan.returned_gpu_seconds, loan.debt_gpu_seconds) == (70 * HOUR, 30 * HOUR)
    assert lab.hours(lab.pretraining, lab.detection) == [970, 0]


def test_a_late_charge_or_refund_is_an_adjustment_and_changes_no_frozen_figure(lab, first):
    ended = lab.use(lab.pretraining, 8, 5)
    go_to_end(lab, first, hours=-3)
    unheard = lab.submit(gpus=2)
    lab.cycle()
    go_to_end(lab, first, hours=1)
    closed, frozen = close(lab, first), lab.pace(lab.pretraining, first)

    lab.report(unheard, "started", at=first.ends_at - timedelta(hours=3))
    manual_refunds.refund(actor=lab.leader, job=ended, gpu_seconds=10 * HOUR, reason="A bad image")
    shown = PaceSerializer(lab.pace(lab.pretraining, first)).data
    assert shown == PaceSerializer(frozen).data | {"adjustment_gpu_seconds": -4 * HOUR}
    assert sorted(closed.adjustments.values_list("kind", "gpu_seconds")) == [
        *[("charge", -2 * HOUR)] * 3,
        ("refund", 2 * HOUR),
        ("refund", 8 * HOUR),
    ]
    assert (lab.hours(lab.pretraining), check_ledger().discrepancies) == ([960], [])


def test_a_closed_quarter_keeps_its_tree_and_nothing_can_change_its_budgets(lab, first):
    go_to_end(lab, first, hours=1)
    before = close(lab, first).lines()[lab.language.pk]
    accounts.change_account(actor=lab.leader, account=lab.evals, parent=lab.vision)
    assert Settlement(Tree.load(), first, CarryOver()).lines()[lab.language.pk] == before
    budget = Budget.objects.get(period=first, account=lab.evals)
    with pytest.raises(Conflict, match="frozen"), transaction.atomic():
        ledger.post([LedgerEntry(budget=budget, kind="grant", gpu_seconds=1, effective_at=clock.now())])
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        FrozenFigures.objects.update(used_gpu_seconds=1)
    LedgerEntry.objects.create(budget=budget, kind="carry-out", gpu_seconds=-1, effective_at=clock.now())
    assert ["carried" in text for text in check_ledger().discrepancies] == [True, True]


def test_only_leadership_closes_a_quarter_that_has_ended_once_and_as_previewed(lab, first):
    with pytest.raises(Refusal, match="not ended"):
        close(lab, first)
    go_to_end(lab, first)
    with pytest.raises(Forbidden):
        close(lab, first, actor=lab.manager)
    with pytest.raises(Conflict, match="changed since your preview: 1,550"):
        close(lab, first, seen_gpu_seconds=5)
    assert (find_period(first.name).state, lab.hours(lab.root)) == ("ended", [0])
    close(lab, first, seen_gpu_seconds=1550 * HOUR)
    assert lab.inbox(lab.manager)[-1] == "leader closed 2027-Q1"
    with pytest.raises(Conflict, match="closed already"):
        close(lab, first)


def test_hours_that_were_only_carried_over_raise_no_alarm_beside_a_provisional_budget(lab, first):
    go_to_end(lab, first)
    close(lab, first, CarryOver("capped", 1))
    lab.use(lab.pretraining, 8, 2)
    alerts.raise_alerts()
    assert (lab.pace(lab.pretraining).status, lab.inbox(lab.researcher)) == ("ahead of pace", [])


def test_leadership_is_reminded_once_before_the_turn_and_once_after_it(lab, first):
    told = len(lab.inbox(lab.leader))
    for days in (0, 1, 10, 1):
        lab.wait(days=days)
        reminders.remind()
    assert lab.inbox(lab.leader)[told:] == [
        "2027-Q2 has as yet no plan for h100",
        "2027-Q2 has begun with no plan for h100",
        "2027-Q1 has ended, and can be closed",
    ]
