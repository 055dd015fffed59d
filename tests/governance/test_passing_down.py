import random

import pytest

from budgets.access import Access
from budgets.models import AuditEntry
from budgets.periods import find_period
from governance.plans import drafts
from governance.plans.starting_points import start_plan
from governance.sheets.reader import read_sheet
from governance.sheets.uploads import draft_from_sheet
from tests.governance.drafts import draft, edit, figures, lines, publish, review
from tests.lab import HOUR


@pytest.fixture
def lab(lab):
    lab.set_hours({lab.pretraining: 3000, lab.evals: 1000, lab.detection: 2000})
    return lab


def test_raising_one_programme_and_lowering_another_scales_their_projects(lab):
    lab.set_hours({lab.language: 5000, lab.vision: 1000})
    assert lab.hours(lab.pretraining, lab.evals, lab.detection) == [3750, 1250, 1000]


def test_a_change_that_is_put_in_reserve_leaves_the_projects_alone_and_the_review_says_so(lab):
    plan = draft(lab, {lab.language: 5000}, to_reserve=True)
    assert figures(plan) == {"language": 5000}
    assert "1,000 GPU-hours in language" in review(lab, plan).warnings[0]
    drafts.choose_reserve(actor=lab.leader, change=plan.changes.get(), to_reserve=False)
    assert figures(plan) == {"language": 5000, "pretraining": 3750, "evals": 1250}


def test_a_reserve_takes_its_share_like_a_project(lab):
    lab.publish(*lines(lab, {lab.language: 8000}, to_reserve=True))
    lab.set_hours({lab.language: 4000})
    assert lab.hours(lab.language, lab.pretraining, lab.evals) == [4000, 1500, 500]


@pytest.mark.parametrize(("typed", "left"), [(1000, 2000), (400, 2600), (0, 3000)])
def test_a_typed_figure_stands_even_if_it_repeats_what_is_in_force_and_the_others_share_the_rest(lab, typed, left):
    plan = edit(lab, draft(lab, {lab.language: 3500, lab.evals: typed}), {lab.language: 3000})
    publish(lab, plan)
    assert lab.hours(lab.evals, lab.pretraining) == [typed, left]


def test_a_programme_with_all_its_projects_named_keeps_the_rest_in_reserve(lab):
    lab.set_hours({lab.language: 9000, lab.pretraining: 3000, lab.evals: 1000})
    assert lab.hours(lab.language, lab.pretraining, lab.evals) == [9000, 3000, 1000]


def test_a_change_passes_through_programmes_with_and_without_a_figure(lab):
    lab.set_hours({lab.vision: 2000})
    lab.set_hours({lab.root: 3000})
    assert lab.hours(lab.vision, lab.detection, lab.pretraining, lab.evals) == [1000, 1000, 1500, 500]


def test_a_manager_replaces_a_share_in_leaderships_draft_and_the_other_shares_follow(lab):
    plan = edit(lab, draft(lab, {lab.language: 2000}), {lab.evals: 900}, actor=lab.manager)
    assert figures(plan) == {"language": 2000, "pretraining": 1100, "evals": 900}


def test_dropping_a_programmes_line_drops_its_shares_and_dropping_a_share_keeps_that_budget(lab):
    plan = draft(lab, {lab.language: 2000})
    drafts.drop_change(actor=lab.leader, change=plan.changes.get(account=lab.evals))
    assert figures(plan) == {"language": 2000, "pretraining": 1000, "evals": 1000}
    drafts.drop_change(actor=lab.leader, change=plan.changes.get(account=lab.language))
    assert figures(plan) == {}


def test_the_figures_that_a_draft_began_with_follow_their_programme_there_and_back(lab):
    plan = start_plan(actor=lab.leader, title="Next", period=find_period("2027-Q2"), start="budgets")
    assert figures(edit(lab, plan, {lab.language: 1001}))["evals"] == 250
    assert figures(edit(lab, plan, {lab.language: 0})) == {
        "language": 0,
        "detection": 2000,
        "pretraining": 0,
        "evals": 0,
    }
    assert figures(edit(lab, plan, {lab.language: None})) == {"pretraining": 3000, "evals": 1000, "detection": 2000}


def test_a_programme_in_a_quarter_without_a_plan_is_shared_as_its_provisional_budgets_are(lab):
    plan = draft(lab, {lab.language: 800}, find_period("2027-Q2"))
    assert figures(plan) == {"language": 800, "pretraining": 600, "evals": 200}


def test_a_sheet_passes_a_programmes_change_to_the_projects_that_it_does_not_list(lab):
    third = lab.account(lab.language, "third")
    lab.set_hours({third: 1000})
    sheet = read_sheet(b"project,cluster,gpu_hours,period\nlanguage,h100,3000,Q1\nlanguage/third,h100,1000,Q1")
    plan = draft_from_sheet(actor=lab.leader, sheet=sheet, title="A sheet").plan
    assert figures(plan) == {"language": 3000, "third": 1000, "pretraining": 1500, "evals": 500}


def test_a_cut_is_audited_with_the_sum_that_the_programme_had(lab):
    lab.set_hours({lab.language: 2500})
    entry = AuditEntry.objects.get(action="budget.set", account_id=lab.language.pk)
    assert [side["budget_gpu_seconds"] / HOUR for side in (entry.before, entry.after)] == [4000, 2500]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_typed_for_programmes_the_parts_fit_and_publishing_gives_what_the_review_showed(lab, seed):
    chance, parents = random.Random(seed), [lab.root, lab.language, lab.vision]
    accounts = [lab.language, lab.vision, lab.pretraining, lab.evals, lab.detection]
    for _ in range(6):
        plan, parent = draft(lab, {}), chance.choice(parents)
        for _ in range(2):
            edit(lab, plan, {parent: chance.uniform(500, 5000)})
        shown = review(lab, plan)
        if shown.problems:
            # Only a programme that outgrows the lab's own figure.
            assert list(shown.context.division(lab.cluster.pk, Access(lab.leader)).problems) == [lab.root.pk]
            assert parent != lab.root
            continue
        expected = dict(zip(accounts, lab.hours(*accounts), strict=True))
        expected |= {each.account: each.after_gpu_seconds / HOUR for each in shown.effects}
        publish(lab, plan)
        assert lab.hours(*accounts) == list(expected.values())
        assert lab.pace(lab.root).to_come_gpu_seconds > 0
