"""A quarter that turns with no new plan, through the real cycle."""

from datetime import timedelta

import pytest

from budgets import accounts, clock
from budgets.models import Account
from budgets.periods import current_period
from budgets.tree import Tree
from governance.plans import edits
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver
from scheduling.cycle import snapshot
from scheduling.models import Cluster


@pytest.fixture
def first(lab):
    """The first quarter's last day, in a lab that begins on it: 12 GPUs for pretraining, and 1 for detection."""
    lab.wait(days=89)
    Cluster.objects.update(metered_until=clock.now())
    lab.set_hours({lab.pretraining: 12 * 24, lab.detection: 24})
    return current_period()


def kinds(decisions):
    return [decision.kind for decision in decisions]


def set_policy(lab, policy):
    accounts.change_account(actor=lab.leader, account=lab.root, spent_policy=policy)


@pytest.mark.parametrize("policy", Account.Policy.values)
def test_running_jobs_go_on_and_new_ones_start_whatever_happens_once_a_budget_is_spent(lab, first, policy):
    set_policy(lab, policy)
    lab.run(gpus=8, min_runtime_s=60)
    lab.traveller.move_to(first.ends_at)
    assert lab.cycle() == []
    # Hours that are only carried over are no plan: they would be spent at once.
    close_quarter(actor=lab.leader, period=first, carry_over=CarryOver("capped", 1), reason="r")
    for days in (30, 70):
        lab.wait(days=days)
        job = lab.submit(lab.detection, gpus=8)
        assert kinds(lab.cycle()) == ["start"]
        lab.report(job, "ended", started_at=clock.now())


def test_the_last_rates_and_caps_go_on_until_a_plan_replaces_them(lab, first):
    def rates():
        records = snapshot.accounts_of(lab.cluster, Tree.load(), clock.now())
        now_s = clock.epoch_s(clock.now())
        return {
            each.name: (phase.gpus, each.cap_gpus) for each in records for phase in each.phases if phase.ends_at > now_s
        }

    set_policy(lab, "stop")
    lab.publish(edits.cap(lab.cluster, lab.detection, 4))
    lab.move(None, lab.evals, 10, "top-up", ends_at=clock.now() + timedelta(hours=10))
    lab.traveller.move_to(first.ends_at)
    lab.move(None, lab.language, 6000)
    assert rates() == {"language/pretraining": (12, None), "vision/detection": (1, 4)}
    lab.run(lab.detection, min_runtime_s=60)

    lab.set_hours({lab.evals: 2 * 91 * 24})
    assert rates() == {"language/evals": (2, None)}
    lab.wait(minutes=2)
    assert kinds(lab.cycle()) == ["notice"]
