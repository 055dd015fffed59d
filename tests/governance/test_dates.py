"""Neither the worker's lateness nor the order of closing and planning changes an outcome."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db.models import Sum
from django.test import Client

from budgets import clock
from budgets.models import Budget, LedgerEntry, Phase
from budgets.periods import current_period, find_period
from governance import due_events, loans, manual_refunds
from governance.models import Movement
from governance.plans import drafts, edits, publishing
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver
from portal.auth import tokens
from scheduling.accounting import metering
from scheduling.accounting.ledger_check import check_ledger
from scheduling.models import Cluster, PeriodUsage
from tests.lab import HOUR
from tests.worlds import undone


def after(**span):
    return clock.now() + timedelta(**span)


def schedule(lab, at, *changes):
    plan = drafts.create_plan(actor=lab.leader, title="A plan", period=current_period(), edits=changes)
    publishing.publish(actor=lab.leader, plan=plan, version=plan.version, reason="A reason", at=at)


def work(lab):
    metering.meter(lab.cluster)
    due_events.catch_up()
    metering.meter(lab.cluster)


def outcome():
    assert check_ledger().discrepancies == []
    use = Counter()
    for entry in LedgerEntry.objects.filter(kind__in=LedgerEntry.USE).select_related("budget"):
        use[entry.budget.account_id, entry.funding_code] -= entry.gpu_seconds
    budgets = Budget.objects.exclude(own_gpu_seconds=0, cap_gpus=None, funding_code="")
    return {
        "use": +use,
        "budgets": set(budgets.values_list("period__name", "account", "own_gpu_seconds", "cap_gpus", "funding_code")),
        "phases": set(Phase.objects.values_list("budget__account", "kind", "starts_s", "ends_s", "gpu_seconds")),
        "usage": set(PeriodUsage.objects.values_list("project", "wanted_gpu_seconds", "delivered_gpu_seconds")),
        "owed": dict(PeriodUsage.objects.values_list("project").annotate(Sum("owed_gpu_seconds"))),
        "loans": list(Movement.objects.order_by("pk").values_list("returned_gpu_seconds", "debt_gpu_seconds")),
    }


@pytest.fixture
def lent(lab):
    """evals is entitled to 4 GPUs, and has used them and a loan of 80 GPU-hours in full at the loan's end."""
    lab.set_hours({lab.pretraining: 8640, lab.evals: 8640})
    loan = lab.move(lab.pretraining, lab.evals, 80, "loan", ends_at=after(hours=20))
    lab.use(lab.evals, 8, 20)
    return loan


def settled(loan):
    loan.refresh_from_db()
    return loan.debt_gpu_seconds / HOUR, loan.settled_at == loan.ends_at


def test_a_loan_is_settled_as_of_its_end_however_late(lab, lent):
    lab.wait(hours=48)
    manual_refunds.refund(actor=lab.leader, job=lab.evals.jobs.get(), gpu_seconds=50 * HOUR, reason="A bad image")
    due_events.catch_up()
    assert settled(lent) == (80, True)


def test_ending_a_loan_by_hand_after_its_end_changes_nothing(lab, lent):
    lab.wait(hours=48)
    loans.end_early(actor=lab.manager, movement=lent)
    assert settled(lent) == (80, True)


def test_a_request_does_not_overtake_what_was_due_before_it(lab, lent):
    lab.wait(hours=48)
    headers = {"Authorization": f"Bearer {tokens.issue_token(actor=lab.leader, name='test')[1]}"}
    assert (
        Client().post(f"/api/v1/movements/{lent.pk}/repay", headers=headers).json()["returned_gpu_seconds"] == 80 * HOUR
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_late_worker_comes_to_the_same_outcome_as_a_punctual_one(lab, seed):
    chance, start, projects = random.Random(seed), clock.now(), [lab.pretraining, lab.evals]
    lab.set_hours(dict.fromkeys(projects, 4320))
    moments = [start + timedelta(minutes=minutes) for minutes in sorted(chance.sample(range(20 * 60, 50 * 60), 4))]
    others = [start + timedelta(minutes=count) for count in chance.sample(range(1, 50 * 60), 2)]
    for ends_at in moments[:2]:
        lab.move(*chance.sample(projects, 2), chance.randint(10, 150), "loan", ends_at=ends_at)
    schedule(lab, moments[2], edits.hours(lab.cluster, lab.evals.pk, chance.randint(2000, 9000) * HOUR))
    schedule(lab, others[0], edits.funding_code(lab.cluster, lab.language, "A"))
    schedule(lab, others[1], edits.cap(lab.cluster, lab.pretraining, 2))
    sizes, outcomes = [chance.randint(1, 8) for _ in projects], []
    for is_punctual in (True, False):
        with undone(lab):
            jobs = [lab.run(project, gpus=gpus) for project, gpus in zip(projects, sizes, strict=True)]
            lab.submit(gpus=8, replicas=2)
            for moment in sorted([*moments, *others]):
                lab.traveller.move_to(moment)
                if moment == moments[3]:
                    lab.report(jobs[0], "ended")
                if is_punctual:
                    work(lab)
            lab.traveller.move_to(start + timedelta(hours=60))
            work(lab)
            outcomes.append(outcome())
    # A phase that is cut in two is rounded to a GPU-second on either side.
    assert outcomes[0].pop("owed") == pytest.approx(outcomes[1].pop("owed"), abs=5)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("seed", range(4))
def test_closing_and_planning_come_to_the_same_in_either_order(lab, seed):
    chance, projects, first = random.Random(seed), [lab.pretraining, lab.evals, lab.detection], current_period()
    lab.wait(days=88)
    Cluster.objects.update(metered_until=clock.now())
    lab.set_hours({lab.language: 600} | {each: chance.randint(100, 200) for each in projects})
    lab.publish(edits.cap(lab.cluster, lab.evals, 8), edits.funding_code(lab.cluster, lab.language, "A"))
    lab.move(lab.pretraining, lab.detection, 60, "loan", ends_at=first.ends_at)
    lab.use(lab.detection, 8, chance.randint(10, 40))
    lab.traveller.move_to(first.ends_at + timedelta(hours=9))
    week = [clock.epoch_s(after(days=days)) for days in (7, 14)]
    hours = {each.pk: chance.randint(5000, 11_000) * HOUR for each in projects}
    carry_over = chance.choice([CarryOver("all"), CarryOver("capped", 30)])

    def close():
        close_quarter(actor=lab.leader, period=find_period(first.name), carry_over=carry_over, reason="Agreed")

    def plan():
        lines = [edits.hours(lab.cluster, *each) for each in hours.items()]
        lab.publish(*lines, edits.phases(lab.cluster, lab.evals, [(*week, 1000 * HOUR)]))

    outcomes = []
    for ordered in ([close, plan], [plan, close]):
        with undone(lab):
            for step in ordered:
                step()
            assert LedgerEntry.objects.filter(kind="carry-in").exists()
            outcomes.append(outcome())
    assert outcomes[0] == outcomes[1]
