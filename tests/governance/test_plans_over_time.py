"""A plan means the same whenever it is published, and whatever is lent, carried or moved meanwhile."""

from datetime import timedelta

import pytest

from budgets import clock
from budgets.errors import Refusal
from budgets.models import Budget, LedgerEntry
from budgets.periods import current_period, find_period
from governance import loans
from governance.plans import drafts, edits, publishing
from governance.plans.reverts import draft_revert
from governance.plans.starting_points import start_plan
from governance.quarters.closing import close_quarter
from governance.quarters.settlement import CarryOver
from scheduling.accounting import metering
from scheduling.clusters.contracts import Contracts
from scheduling.models import Window
from tests.governance.drafts import draft, edit, figures, lines, publish, review
from tests.lab import HOUR, START

DAY = timedelta(days=1)
HALF_OF_Q2 = 8 * 91 * 24


@pytest.fixture
def coming(lab):
    return find_period("2027-Q2")


@pytest.mark.parametrize("late", [timedelta(seconds=1), 2 * DAY, 92 * DAY])
def test_a_scheduled_plan_for_the_whole_cluster_counts_from_its_date_however_late_the_worker_is(lab, coming, late):
    plan = publish(lab, draft(lab, {lab.evals: HALF_OF_Q2, lab.detection: HALF_OF_Q2}, coming), at=coming.starts_at)
    lab.traveller.move_to(coming.starts_at + late)
    publishing.publish_scheduled(plan)
    assert (plan.state, plan.publish_at) == ("published", coming.starts_at)
    assert {each.effective_at for each in LedgerEntry.objects.all()} == {coming.starts_at}
    assert lab.pace(lab.evals, coming).due_gpu_seconds == 8 * min(late, 91 * DAY).total_seconds()


def test_a_scheduled_window_opens_although_the_worker_is_late_and_a_job_is_protected_across_its_start(lab):
    plan = drafts.create_plan(actor=lab.leader, title="Soon", period=current_period(), edits=[lab.window_edit(2, 9)])
    publish(lab, plan, at=START + timedelta(hours=2))
    job = lab.run(gpus=8, min_runtime_s=5 * HOUR)
    lab.wait(hours=2, seconds=3)
    publishing.publish_scheduled(plan)
    lab.cycle()
    job.refresh_from_db()
    assert (plan.state, Window.objects.get().valid_from, job.state) == ("published", plan.publish_at, "running")


def test_a_phase_that_ends_before_a_plan_is_published_does_not_hold_it_back(lab):
    def phase(first, last):
        return edits.phases(
            lab.cluster, lab.evals, [(clock.epoch_s(START + first * DAY), clock.epoch_s(START + last * DAY), HOUR)]
        )

    lab.publish(*lines(lab, {lab.evals: 900}), phase(1, 2))
    plan = drafts.create_plan(actor=lab.leader, title="Later", period=current_period(), edits=[phase(8, 9)])
    lab.wait(days=3)
    assert publish(lab, plan).state == "published"


def test_leadership_hears_ahead_of_time_and_once_that_a_scheduled_plan_would_fail(lab, coming):
    publish(lab, draft(lab, {lab.evals: 900}, coming), at=coming.starts_at)
    publishing.warn_of_failures()
    lab.move(None, lab.evals, 5, period=coming)
    publishing.warn_of_failures(), publishing.warn_of_failures()
    assert lab.inbox(lab.admin).count("“A draft” would fail at its date") == 1


@pytest.mark.parametrize("start", ["budgets", "use", "unmet", "by hand"])
def test_a_quarters_first_plan_keeps_the_caps_and_funding_codes(lab, coming, start):
    lab.set_hours({lab.evals: 300})
    lab.publish(edits.cap(lab.cluster, lab.language, 8), edits.funding_code(lab.cluster, lab.evals, "FUND-3"))
    if start == "by hand":
        lab.set_hours({lab.evals: 500}, period=coming)
    else:
        publish(lab, start_plan(actor=lab.leader, title="Next", period=coming, start=start))
    budgets = Budget.objects.filter(period=coming)
    assert (budgets.get(account=lab.language).cap_gpus, budgets.get(account=lab.evals).funding_code) == (8, "FUND-3")


def test_a_cap_that_is_dropped_from_a_first_plan_is_named(lab, coming):
    lab.publish(*lines(lab, {lab.evals: 300}), edits.cap(lab.cluster, lab.evals, 8))
    plan = draft(lab, {lab.evals: 300}, coming)
    drafts.drop_change(actor=lab.leader, change=plan.changes.get(kind="cap"))
    assert review(lab, plan).warnings == [
        "As the first plan for h100 in 2027-Q2, it ends these terms of 2027-Q1: the cap of language/evals."
    ]


def test_five_days_of_use_count_as_a_rate_and_the_draft_says_how_short_they_are(lab, coming):
    lab.wait(days=85)
    lab.use(lab.evals, 4, 5 * 24)
    metering.meter(lab.cluster)
    plan = start_plan(actor=lab.leader, title="Next", period=coming, start="use")
    assert figures(plan) == {"evals": 4 * 91 * 24}
    assert "short history: 5 d" in review(lab, plan).warnings[0]


def test_a_plan_that_sets_a_budget_below_its_use_says_so(lab):
    lab.set_hours({lab.evals: 900})
    lab.use(lab.evals, 8, 10)
    assert review(lab, draft(lab, {lab.evals: 81})).warnings == []
    [warning] = review(lab, draft(lab, {lab.evals: 50})).warnings
    assert "language/evals would have 50 GPU-hours and has used 80" in warning


def test_a_loan_stays_apart_from_a_plans_figures_and_still_ends(lab, coming):
    lab.set_hours({lab.evals: 1000, lab.detection: 1000})
    plan = draft(lab, {lab.evals: 2000, lab.detection: 500})
    loan = lab.move(lab.evals, lab.detection, 200, "loan", ends_at=START + 9 * DAY)
    following = start_plan(actor=lab.leader, title="Next", period=coming, start="budgets")
    assert figures(following) == {"evals": 1000, "detection": 1000}
    publish(lab, plan)
    assert lab.hours(lab.evals, lab.detection) == [1800, 700]
    with pytest.raises(Refusal, match="has lent 200 GPU-hours"):
        lab.set_hours({lab.evals: 199})
    loans.end_early(actor=lab.leader, movement=loan)
    assert lab.hours(lab.evals, lab.detection) == [2000, 500]


def test_carried_hours_come_on_top_of_a_plan_for_the_whole_cluster_that_is_published_after_the_close(lab, coming):
    first = current_period()
    lab.set_hours({lab.evals: 1000})
    plan = draft(lab, {lab.evals: 2 * HALF_OF_Q2}, coming)
    lab.traveller.move_to(coming.starts_at)
    close_quarter(actor=lab.leader, period=first, carry_over=CarryOver("all"), reason="Done")
    publish(lab, plan)
    assert lab.hours(lab.evals) == [2 * HALF_OF_Q2 + 1000]


def test_a_revert_leaves_later_transfers_where_they_are_and_names_them(lab):
    lab.set_hours({lab.evals: 1000, lab.detection: 1000})
    plan = lab.set_hours({lab.language: 3000, lab.detection: 600})
    lab.wait(minutes=1)
    lab.move(lab.evals, lab.detection, 150)
    undo = draft_revert(actor=lab.leader, plan=plan)
    assert "150 GPU-hours from language/evals to vision/detection" in review(lab, undo).warnings[-1]
    publish(lab, undo)
    assert lab.hours(lab.language, lab.evals, lab.detection) == [850, 850, 1150]
    assert figures(draft_revert(actor=lab.leader, plan=plan)) == {}


def test_a_revert_keeps_hours_that_were_given_back_to_a_reserve(lab):
    lab.set_hours({lab.evals: 1000})
    plan = lab.set_hours({lab.language: 2000})
    lab.move(lab.evals, None, 100, "give-back")
    publish(lab, draft_revert(actor=lab.leader, plan=plan))
    assert lab.hours(lab.language, lab.evals) == [1000, 900]


def test_leaderships_revert_of_a_managers_plan_makes_no_new_hours(lab):
    lab.set_hours({lab.evals: 1000})
    plan = lab.set_hours({lab.evals: 400}, actor=lab.manager)
    publish(lab, draft_revert(actor=lab.leader, plan=plan))
    assert lab.hours(lab.language, lab.evals) == [1000, 1000]


def test_a_revert_names_the_later_plans_that_it_undoes_too(lab):
    first, second = lab.set_hours({lab.evals: 1000}), lab.set_hours({lab.evals: 50})
    undo = draft_revert(actor=lab.leader, plan=first)
    assert figures(undo) == {"evals": 0}
    assert f"set by {second}" in review(lab, undo).warnings[0]


def test_the_default_protection_follows_the_longest_down_and_cannot_be_set_above_it(lab):
    def default_s(account):
        return Contracts(lab.cluster).of(account.pk).default_protection_s

    lab.publish(*edits.contract(lab.cluster, {"longest_protection_s": 600}, lab.vision))
    assert (default_s(lab.evals), default_s(lab.detection)) == (3600, 600)
    plan = lab.publish(*edits.contract(lab.cluster, {"longest_protection_s": 1800}))
    assert (plan.changes.count(), default_s(lab.evals)) == (2, 1800)
    for account, seconds in [(None, 1801), (lab.detection, 601)]:
        with pytest.raises(Refusal, match="cannot exceed the longest protection"):
            lab.publish(*edits.contract(lab.cluster, {"default_protection_s": seconds}, account))


def test_a_draft_for_all_that_is_left_can_be_published_an_hour_later_but_not_a_week_later(lab):
    lab.wait(days=30)
    soon, late = (draft(lab, {lab.evals: 16 * 60 * 24}) for _ in range(2))
    lab.wait(hours=1)
    assert review(lab, soon).problem_texts == []
    lab.wait(days=7)
    assert "over-committed" in review(lab, late).problem_texts[0]


def test_a_manager_cannot_end_the_provisional_budgets_of_a_programme_that_leadership_has_not_planned(lab, coming):
    lab.set_hours({lab.evals: 900, lab.detection: 900})
    lab.publish(*lines(lab, {lab.language: 500}, to_reserve=True), period=coming)
    with pytest.raises(Refusal, match="would end the provisional budget of vision/detection"):
        lab.set_hours({lab.evals: 500}, actor=lab.manager, period=coming)
    lab.publish(*lines(lab, {lab.vision: 500}, to_reserve=True), period=coming)
    lab.set_hours({lab.evals: 500}, actor=lab.manager, period=coming)
    assert lab.hours(lab.evals, period=coming) == [500]


def test_what_a_review_calls_unallocated_can_be_given_and_no_more(lab):
    lab.set_hours({lab.evals: 16 * 90 * 24})
    lab.wait(days=60)
    plan = draft(lab, {lab.evals: 100})
    [balance] = review(lab, plan).balances()
    free = balance.unallocated_gpu_seconds / HOUR
    assert review(lab, edit(lab, plan, {lab.detection: free})).problems == []
    assert "over-committed" in review(lab, edit(lab, plan, {lab.detection: free + 1})).problem_texts[0]
