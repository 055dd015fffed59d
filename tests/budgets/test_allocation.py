import pytest

from budgets.errors import Forbidden, Refusal
from budgets.models import AuditEntry, LedgerEntry, Phase
from budgets.periods import current_period, period_at
from governance.plans import edits
from tests.lab import HOUR, START

QUARTER_H = 90 * 24


def test_a_parent_without_a_figure_is_the_sum_of_its_children(lab):
    lab.set_hours({lab.pretraining: 300, lab.evals: 100, lab.detection: 50})
    assert lab.hours(lab.root, lab.language, lab.vision) == [450, 400, 50]


def test_what_a_parent_does_not_hand_down_is_its_reserve_and_entitles_nobody(lab):
    lab.set_hours({lab.language: 1000, lab.pretraining: 300})
    pace = lab.pace(lab.language)
    assert (pace.reserve_gpu_seconds, pace.to_come_gpu_seconds) == (700 * HOUR, 300 * HOUR)


def test_children_must_fit_inside_their_parent(lab):
    lab.set_hours({lab.language: 100})
    entries = LedgerEntry.objects.count()
    with pytest.raises(Refusal, match="language is over-committed by 20 GPU-hours"):
        lab.set_hours({lab.detection: 5, lab.pretraining: 60, lab.evals: 60})
    assert LedgerEntry.objects.count() == entries


def test_budgets_must_fit_in_the_cluster(lab):
    lab.set_hours({lab.evals: 16 * QUARTER_H})
    with pytest.raises(Refusal, match="h100 is over-committed"):
        lab.set_hours({lab.detection: 1})


def test_hours_that_have_passed_cannot_be_handed_out(lab):
    lab.wait(days=45)
    with pytest.raises(Refusal, match="in what is left of 2027-Q1"):
        lab.set_hours({lab.evals: 9 * QUARTER_H})


def test_a_negative_budget_is_refused(lab):
    with pytest.raises(Refusal, match="cannot be negative"):
        lab.set_hours({lab.evals: -5})


def test_a_manager_divides_their_own_budget_and_cannot_grow_it(lab):
    lab.set_hours({lab.pretraining: 100})
    lab.set_hours({lab.pretraining: 40, lab.evals: 50}, actor=lab.manager)
    assert lab.hours(lab.language, lab.pretraining, lab.evals) == [100, 40, 50]
    with pytest.raises(Refusal, match="over-committed"):
        lab.set_hours({lab.evals: 61}, actor=lab.manager)
    for account in (lab.language, lab.detection):
        with pytest.raises(Forbidden):
            lab.set_hours({account: 1}, actor=lab.manager)


def test_a_change_counts_from_now_and_never_backwards(lab):
    lab.set_hours({lab.evals: 900})
    lab.wait(days=30)
    lab.set_hours({lab.evals: 3000})
    pace = lab.pace(lab.evals)
    assert (pace.due_gpu_seconds, pace.to_come_gpu_seconds) == (300 * HOUR, 2700 * HOUR)


def test_a_closed_period_cannot_be_changed_and_a_later_one_can(lab):
    first = current_period()
    lab.wait(days=91)
    with pytest.raises(Refusal, match="has ended"):
        lab.set_hours({lab.evals: 1}, period=first)
    later = period_at(current_period().ends_at)
    lab.set_hours({lab.evals: 7}, period=later)
    assert lab.pace(lab.evals, later).budget_gpu_seconds == 7 * HOUR


def test_a_change_is_audited_with_what_it_was_before(lab):
    lab.set_hours({lab.evals: 1})
    lab.set_hours({lab.evals: 2})
    entry = AuditEntry.objects.filter(action="budget.set").last()
    assert (entry.actor, entry.subject) == (lab.leader, "language/evals on h100 in 2027-Q1")
    assert (entry.before, entry.after) == ({"budget_gpu_seconds": HOUR}, {"budget_gpu_seconds": 2 * HOUR})


def phase(lab, *spans):
    start_s, day_s = int(START.timestamp()), 24 * HOUR
    dated = [(start_s + first * day_s, start_s + last * day_s, hours * HOUR) for first, last, hours in spans]
    lab.publish(edits.phases(lab.cluster, lab.evals, dated))


def test_a_phase_dates_part_of_a_budget_and_the_rest_is_spread_around_it(lab):
    lab.set_hours({lab.evals: 2000})
    phase(lab, (10, 20, 1200))
    assert [each.gpu_seconds / HOUR for each in Phase.objects.all()] == [100, 1200, 700]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([(0, 10, 2001)], "still to come"),
        ([(0, 10, 5), (9, 12, 5)], "overlap"),
        ([(80, 100, 5)], "what is left of"),
        ([(0, 1, 2000)], "GPUs at once"),
    ],
)
def test_impossible_phases_are_refused_and_the_old_ones_stand(lab, spans, cause):
    lab.set_hours({lab.evals: 2000})
    with pytest.raises(Refusal, match=cause):
        phase(lab, *spans)
    assert list(Phase.objects.values_list("gpu_seconds", flat=True)) == [2000 * HOUR]


def test_charges_keep_the_funding_code_of_their_time(lab):
    lab.publish(edits.funding_code(lab.cluster, lab.pretraining, "GRANT-7"))
    job = lab.run()
    lab.wait(minutes=5)
    lab.report(job, "ended")
    lab.publish(edits.funding_code(lab.cluster, lab.pretraining, "GRANT-8"))
    assert LedgerEntry.objects.get(kind="charge").funding_code == "GRANT-7"
