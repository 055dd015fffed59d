from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.periods import current_period, find_period
from governance.plans import drafts, edits
from governance.plans.publishing import publish
from planning import recent_use
from planning.suggestions import Suggestion, SuggestionRules, _fill, draft_suggestion, reasons_for
from tests.lab import HOUR
from tests.planning.history import QUARTER_H, import_runs

Q2_H = 91 * 24


@pytest.fixture
def thin(lab):
    """For a day pretraining ran 8 GPUs on a budget of 4, with as much queued; evals ran 2 of its 6."""
    lab.set_hours({lab.pretraining: 4 * QUARTER_H, lab.evals: 6 * QUARTER_H, lab.detection: 4 * QUARTER_H})
    lab.wait(hours=24)
    import_runs(lab, [(lab.pretraining, 8, 0, 0, 24), (lab.pretraining, 8, 0, None, 24), (lab.evals, 2, 0, 0, 24)])
    return lab


@pytest.fixture
def used(thin, monkeypatch):
    """The same, with that day taken for enough history."""
    monkeypatch.setattr(recent_use, "ENOUGH_HISTORY", timedelta(days=1))
    return thin


def suggested(lab, actor=None, top=None, **rules):
    lines = Suggestion(
        Access(actor or lab.leader), find_period("2027-Q2"), lab.cluster, SuggestionRules(**rules), top
    ).lines
    return {line.account.name: (line.gpu_seconds / HOUR / Q2_H, line.reason) for line in lines}


def gpus(lines):
    return {name: round(figure, 2) for name, (figure, _) in lines.items()}


def test_hours_go_first_to_use_within_budget_and_then_to_unmet_demand_and_requests(used):
    lines = suggested(used, reserve_percent=0)
    assert gpus(lines) == {"language": 16, "evals": 2, "pretraining": 14, "vision": 0, "detection": 0}
    assert lines["pretraining"][1] == (
        "At its recent rate it would use 17,472 GPU-hours, 200 % of its recent budget. Its queue counts for 17,472 "
        "more. There is not enough for all, so it gets 87 % of what it would take."
    )
    used.ask(Q2_H, actor=used.outsider, project=used.detection, period=find_period("2027-Q2"))
    lines = suggested(used, reserve_percent=25)
    assert gpus(lines) == {"language": 11, "evals": 2, "pretraining": 9, "vision": 1, "detection": 1}
    assert "asked for 2,184 GPU-hours" in lines["detection"][1]


def test_one_quiet_day_costs_a_project_a_fourteenth_of_its_provisional_budget(thin):
    lines = suggested(thin, reserve_percent=0)
    assert [gpus(lines)[name] for name in ("detection", "evals")] == [round(held * 13 / 14, 2) for held in (4, 6)]
    assert "so 8,112 GPU-hours are kept for it" in lines["detection"][1]
    suggestion = Suggestion(Access(thin.leader), find_period("2027-Q2"), thin.cluster, SuggestionRules())
    assert suggestion.lines[-1].before_gpu_seconds == 4 * Q2_H * HOUR


def test_with_little_history_and_no_budgets_a_quiet_project_gets_nearly_the_mean_use(lab):
    lab.wait(hours=24)
    import_runs(lab, [(lab.pretraining, 6, 0, 0, 24)])
    assert [gpus(suggested(lab))[name] for name in ("pretraining", "detection")] == [6, round(2 * 13 / 14, 2)]


def test_what_a_project_was_owed_and_could_not_get_counts_like_use(lab):
    lab.set_hours({lab.evals: 4 * QUARTER_H})
    lab.submit(lab.evals, gpus=4)
    lab.wait(hours=3)
    lab.pace(lab.evals)
    assert suggested(lab)["evals"] == (
        4,
        "It was owed 8,736 GPU-hours more than it could get. It gets all that it would take.",
    )


def test_floors_and_locks_hold_and_those_below_a_locked_programme_share_its_figure(used):
    gpu = Q2_H * HOUR
    lines = suggested(used, floor=gpu, floors={used.vision.pk: 3 * gpu}, locks={used.language.pk: 9 * gpu})
    assert gpus(lines) == {"language": 9, "evals": 2, "pretraining": 7, "vision": 3, "detection": 3}
    assert (lines["language"][1], lines["detection"][1][-18:]) == ("Locked.", "It gets the floor.")
    with pytest.raises(Refusal, match="come to 39,312 GPU-hours, and Test Lab has 34,944"):
        suggested(used, floor=6 * gpu)


def test_a_programmes_manager_divides_only_its_own_total(used):
    with pytest.raises(Refusal, match="language has no hours on h100 in 2027-Q2"):
        suggested(used, used.manager)
    used.set_hours({used.language: 5 * Q2_H}, period=find_period("2027-Q2"))
    assert gpus(suggested(used, used.manager, reserve_percent=0)) == {"evals": 1.67, "pretraining": 3.33}
    assert [gpus(suggested(used, keep_totals=keeps))["language"] for keeps in (True, False)] == [5, 15.2]
    with pytest.raises(Forbidden):
        suggested(used, used.manager, used.vision)
    with pytest.raises(Refusal, match="does not lie below language"):
        suggested(used, used.manager, locks={used.detection.pk: 0})


def test_the_draft_for_a_quarter_under_way_can_be_published_and_keeps_its_reasons_while_its_figures_stand(used):
    used.set_hours({used.vision: 5 * QUARTER_H})
    rules = SuggestionRules(keep_totals=False, reserve_percent=0)
    plan = draft_suggestion(actor=used.leader, period=current_period(), cluster=used.cluster, rules=rules)
    assert len(reasons_for(plan, plan.changes.all())) == plan.changes.count() == 4
    plan = drafts.edit_plan(actor=used.leader, plan=plan, edits=[edits.hours(used.cluster, used.evals.pk, 200 * HOUR)])
    assert len(reasons_for(plan, plan.changes.all())) == 3
    publish(actor=used.leader, plan=plan, version=plan.version, reason="As suggested")
    assert used.hours(used.pretraining, used.vision) == [4 * 24 + 14 * (QUARTER_H - 24), 4 * 24]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(1, 99)), min_size=1, max_size=6), st.integers(0, 3000))
def test_filling_hands_out_no_more_than_there_is_and_asking_for_more_than_one_got_wins_nothing(claims, spare):
    limits, weights = ({pk: claim[part] * HOUR for pk, claim in enumerate(claims)} for part in (0, 1))
    honest, greedy = dict.fromkeys(limits, 0), dict.fromkeys(limits, 0)
    rest = _fill(honest, limits, weights, spare * HOUR)
    assert sum(honest.values()) + rest == spare * HOUR
    assert all(honest[pk] <= limits[pk] for pk in limits)
    assert rest < len(claims) or honest == limits
    _fill(greedy, limits | {0: 100 * limits[0]}, weights, spare * HOUR)
    assert honest[0] + len(claims) >= min(limits[0], greedy[0])
    assert honest[0] + len(claims) >= limits[0] or greedy[0] <= honest[0] + len(claims)
