"""A trial entitles projects to what publishing the plan would."""

import pytest

from budgets.periods import find_period
from governance.plans import edits
from governance.plans.reverts import draft_revert
from tests.lab import HOUR
from tests.planning.history import QUARTER_H, Bench, contended_day, draft


def gpus(lab, plan, under):
    bench = Bench(lab, plan)
    entitled = bench.reader.of(under).entitled(*bench.span)
    return [
        round(entitled.get(each.pk, 0) / (bench.span[1] - bench.span[0]), 1)
        for each in (lab.pretraining, lab.detection)
    ]


def test_a_trial_shows_a_change_of_programmes_in_their_projects(lab):
    contended_day(lab)
    plan = draft(lab, gpus={lab.language: 12, lab.vision: 4})
    assert [gpus(lab, plan, each) for each in (None, plan)] == [[8, 8], [12, 4]]


@pytest.mark.parametrize(("to_reserve", "expected"), [(False, [11.9, 0]), (True, [8, 8])])
def test_provisional_budgets_go_on_in_a_trial_until_the_plan_gives_a_project_hours(lab, to_reserve, expected):
    contended_day(lab)
    line = edits.hours(lab.cluster, lab.language.pk, 12 * QUARTER_H * HOUR, to_reserve=to_reserve)
    plan = draft(lab, line, period=find_period("2027-Q2"))
    assert [gpus(lab, plan, each) for each in (None, plan)] == [[8, 8], expected]


def test_a_trial_of_the_revert_of_a_quarters_only_plan_has_the_provisional_budgets_again(lab):
    contended_day(lab)
    only = lab.set_hours({lab.pretraining: 91 * 24}, period=find_period("2027-Q2"))
    revert = draft_revert(actor=lab.leader, plan=only)
    assert [gpus(lab, revert, each) for each in (None, revert)] == [[1, 0], [8, 8]]
