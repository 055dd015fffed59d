"""No sequence of operations, and no two at once, makes or loses an hour."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db.models import Sum
from django.test import Client

from budgets import accounts, clock
from budgets.errors import Refusal
from budgets.models import Budget, LedgerEntry
from budgets.periods import current_period, find_period
from budgets.tree import Tree
from governance import archiving, due_events, loans, manual_refunds
from governance.models import BudgetRequest, Movement, Plan
from governance.outlook import Outlooks
from governance.plans import edits, publishing, reverts
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver, Settlement
from governance.requests.decisions import decide
from scheduling.accounting import metering
from scheduling.accounting.ledger_check import check_ledger
from scheduling.models import Cluster, ClusterUsage, DailyUsage, HourlyUsage, Job, PeriodUsage
from tests.concurrency import at_once
from tests.lab import HOUR


def total(rows, field):
    return rows.aggregate(sum=Sum(field, default=0))["sum"]


def skip_to(lab, when):
    """Without metering the empty hours in between."""
    lab.traveller.move_to(when)
    Cluster.objects.update(metered_until=when)


class Operations:
    def __init__(self, lab, chance):
        self.lab, self.chance = lab, chance
        self.projects = [lab.pretraining, lab.evals, lab.detection]
        self.accounts = [lab.root, lab.language, lab.vision, *self.projects]

    def pick(self, rows):
        if not (rows := list(rows)):
            raise Refusal("There is none.")
        return self.chance.choice(rows)

    @property
    def actor(self):
        return self.pick([self.lab.leader] * 3 + [self.lab.manager])

    def later(self):
        return clock.now() + timedelta(hours=self.chance.randint(20, 200))

    def do_plan(self):
        lines = {each: self.pick([None, self.chance.uniform(0, 6000)]) for each in self.chance.sample(self.accounts, 2)}
        self.lab.set_hours(lines, actor=self.actor)

    def do_revert(self):
        plan = reverts.draft_revert(
            actor=self.actor, plan=self.pick(Plan.objects.filter(state="published").order_by("pk"))
        )
        publishing.publish(actor=self.actor, plan=plan, version=plan.version, reason="r")

    def do_phase(self):
        span = clock.epoch_s(clock.now()), clock.epoch_s(self.later()), self.chance.randint(1, 200 * HOUR)
        self.lab.publish(edits.phases(self.lab.cluster, self.pick(self.projects), [span]))

    def do_transfer(self):
        source, target = self.pick([None, *self.accounts]), self.pick(self.accounts)
        self.lab.move(source, target, self.chance.uniform(0, 900), actor=self.actor)

    def do_give_back(self):
        self.lab.move(self.pick(self.accounts), None, self.chance.uniform(0, 300), "give-back")

    def do_lend(self):
        self.lab.move(*self.chance.sample(self.projects, 2), self.chance.uniform(0, 300), "loan", ends_at=self.later())

    def do_top_up(self):
        self.lab.move(None, self.pick(self.projects), self.chance.uniform(0, 300), "top-up", ends_at=self.later())

    def do_settle(self):
        step = self.pick([loans.end_early, loans.repay])
        step(actor=self.lab.leader, movement=self.pick(Movement.objects.exclude(ends_at=None).order_by("pk")))

    def do_grant(self):
        terms = {"project": self.pick(self.projects), "ends_at": self.pick([None, self.later()])}
        request = self.lab.ask(self.chance.uniform(1, 300), self.lab.admin, **terms)
        decide(actor=self.actor, request=request, source=self.pick(["", f"shared:{self.lab.root.pk}"]))

    def do_use(self):
        self.lab.use(self.pick(self.projects), self.chance.randint(1, 8), self.chance.uniform(0, 30))
        metering.meter(self.lab.cluster)

    def do_refund(self):
        manual_refunds.refund(
            actor=self.lab.leader, job=self.pick(Job.objects.order_by("pk")), gpu_seconds=9 * HOUR, reason="r"
        )

    def do_reorganise(self):
        accounts.change_account(actor=self.lab.leader, account=self.lab.evals, parent=self.pick(self.accounts[:3]))
        archiving.archive(actor=self.lab.leader, account=self.lab.evals)
        archiving.restore(actor=self.lab.leader, account=self.lab.evals)


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_operations_conserves_hours_and_tells_who_loses_some(lab, seed):
    chance, done = random.Random(seed), Counter()
    operations = Operations(lab, chance)
    skip_to(lab, clock.now() + timedelta(days=10 * seed))
    lab.set_hours(dict.fromkeys(operations.projects, 2000))
    for _ in range(70):
        held, told = total(lab.pretraining.budgets, "own_gpu_seconds"), lab.researcher.notifications.count()
        skip_to(lab, clock.now() + timedelta(seconds=chance.randrange(100_000)))
        due_events.catch_up()
        name, entries = (
            chance.choice([each for each in dir(operations) if each.startswith("do_")]),
            LedgerEntry.objects.count(),
        )
        try:
            getattr(operations, name)()
            done[name] += 1
        except Refusal:
            assert LedgerEntry.objects.count() == entries
        if total(lab.pretraining.budgets, "own_gpu_seconds") < held:
            assert any("pretraining loses" in title for title in lab.inbox(lab.researcher)[told:])
        made = total(LedgerEntry.objects.filter(kind__in=["grant", "expiry"]), "gpu_seconds")
        assert total(Budget.objects, "own_gpu_seconds") == made
        running = Movement.objects.filter(period=current_period(), ends_at__isnull=False, settled_at=None)
        outlooks = Outlooks(Tree.load(), current_period(), lab.cluster)
        for project in operations.projects:
            pace = outlooks[project.pk]
            not_yet_due = max(0, pace.budget_gpu_seconds - pace.due_gpu_seconds)
            assert (
                not_yet_due
                <= pace.to_come_gpu_seconds
                <= not_yet_due + total(running.filter(target=project), "gpu_seconds")
            )
    assert len(done) >= 8
    assert check_ledger().discrepancies == []
    for request in BudgetRequest.objects.all():
        assert total(request.movements, "gpu_seconds") == request.granted
    for figure in ("wanted_gpu_seconds", "owed_gpu_seconds", "delivered_gpu_seconds"):
        assert (
            len({total(table.objects, figure) for table in (HourlyUsage, DailyUsage, PeriodUsage, ClusterUsage)}) == 1
        )


@pytest.mark.parametrize("carry_over", [CarryOver("capped", 15), CarryOver("all")])
def test_any_operations_on_both_sides_of_a_close_conserve_hours_and_leave_it_frozen(lab, carry_over):
    chance, first = random.Random(carry_over.policy), current_period()
    operations = Operations(lab, chance)
    skip_to(lab, clock.now() + timedelta(days=70))
    lab.set_hours(dict.fromkeys(operations.projects, 2000))

    def operate(*names):
        for name in names:
            skip_to(lab, clock.now() + timedelta(seconds=chance.randrange(50_000)))
            with suppress(Refusal):
                getattr(operations, f"do_{name}")()

    operate(*["use", "lend", "top_up", "transfer", "give_back"] * 3)
    skip_to(lab, first.ends_at)
    preview = Settlement(Tree.load(), first, carry_over).lines()
    closed = close_quarter(actor=lab.leader, period=first, carry_over=carry_over, reason="r")
    assert closed.lines() == preview
    assert len(closed.endings) > 2
    operate(*["refund", "settle", "transfer", "use"] * 2)

    was, now = closed.total, Settlement(Tree.load(), first, carry_over).total
    assert now.adjustment_gpu_seconds < 0 < was.carried_gpu_seconds
    assert replace(now, adjustment_gpu_seconds=0) == was
    made = total(LedgerEntry.objects.filter(kind__in=["grant", "expiry"]), "gpu_seconds")
    kept = was.used_gpu_seconds - was.overdraft_gpu_seconds + was.lapsed_gpu_seconds
    assert made == kept + total(current_period().budgets, "own_gpu_seconds")
    assert check_ledger().discrepancies == []


def test_of_many_approvals_of_one_request_at_once_one_counts(lab_of_many):
    lab = lab_of_many
    lab.set_hours({lab.language: 1000})
    request = lab.ask(100)
    assert (
        at_once(*[lambda person=each: decide(actor=person, request=request) for each in [lab.manager, lab.leader] * 3])
        == 1
    )
    assert lab.hours(lab.pretraining) == [100]


def test_approvals_and_transfers_at_once_cannot_spend_an_hour_twice(lab_of_many):
    lab = lab_of_many
    lab.set_hours({lab.evals: 250})
    grants = [
        lambda request=each: decide(actor=lab.manager, request=request) for each in [lab.ask(100) for _ in range(3)]
    ]
    assert at_once(*grants, *[lambda: lab.move(lab.evals, lab.pretraining, 100)] * 3) == 2
    assert lab.hours(lab.pretraining, lab.evals) == [200, 50]
    assert check_ledger().discrepancies == []


def test_a_quarter_that_many_close_at_once_carries_its_hours_once(lab_of_many):
    lab, first = lab_of_many, current_period()
    lab.set_hours({lab.evals: 100})
    skip_to(lab, first.ends_at)
    terms = {"actor": lab.leader, "carry_over": CarryOver("all"), "reason": "r"}
    assert at_once(*[lambda: close_quarter(period=find_period(first.name), **terms)] * 4) == 1
    assert lab.hours(lab.evals) == [100]


def test_a_double_click_moves_hours_once(lab_of_many):
    lab = lab_of_many
    lab.set_hours({lab.evals: 1000})
    fields = {"cluster": "h100", "period": "2027-Q1", "source": lab.evals.pk, "target": lab.detection.pk, "once": "a"}
    clients, answers = [Client() for _ in range(4)], []
    for client in clients:
        client.force_login(lab.manager)
    fields |= {"gpu_seconds": "100", "reason": "r"}
    at_once(
        *[lambda client=each: answers.append(client.post("/movements/new/", fields).status_code) for each in clients]
    )
    assert (answers, lab.hours(lab.detection)) == ([302] * 4, [100])
