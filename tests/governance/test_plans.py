from datetime import timedelta

import pytest

from budgets import accounts
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import LedgerEntry
from budgets.periods import current_period, find_period
from governance import due_events
from governance.models import Plan
from governance.plans import drafts, edits, publishing, reverts
from governance.plans.review import Review
from governance.plans.starting_points import start_plan
from governance.requests.decisions import decide
from scheduling.accounting import metering
from scheduling.clusters.window_occurrences import windows_during
from scheduling.models import Contract, CycleTrigger, Window
from tests.lab import HOUR, START


def line(lab, account, hours):
    return edits.hours(lab.cluster, account.pk, hours * HOUR)


def draft(lab, *changes, actor=None):
    return drafts.create_plan(actor=actor or lab.leader, title="A draft", period=current_period(), edits=changes)


def publish(lab, plan, actor=None, **options):
    plan.refresh_from_db()
    return publishing.publish(actor=actor or lab.leader, plan=plan, version=plan.version, reason="Why", **options)


def everything(lab):
    return [
        line(lab, lab.evals, 900),
        edits.cap(lab.cluster, lab.language, 8),
        *edits.contract(lab.cluster, {"notice_s": 60}),
        *edits.contract(lab.cluster, {"debug_gpus": 2}, lab.vision),
        lab.window_edit(48, 50),
    ]


def in_force(lab):
    windows = len(list(windows_during(lab.cluster, START, START + timedelta(days=9))))
    cap = lab.language.budgets.values_list("cap_gpus", flat=True).first()
    return lab.hours(lab.evals), cap, Contract.objects.get().notice_s, lab.cluster.overrides.count(), windows


def test_a_draft_changes_nothing_until_it_is_published_and_a_revert_undoes_it_all(lab):
    plan = draft(lab, *everything(lab))
    assert in_force(lab) == ([0], None, 300, 0, 0)
    publish(lab, plan)
    assert in_force(lab) == ([900], 8, 60, 1, 1)
    undo = publish(lab, reverts.draft_revert(actor=lab.leader, plan=plan))
    assert in_force(lab) == ([0], None, 300, 0, 0)
    publish(lab, reverts.draft_revert(actor=lab.leader, plan=undo))
    assert in_force(lab) == ([900], 8, 60, 1, 1)


def test_one_line_that_cannot_be_published_keeps_all_the_others_back(lab):
    plan = draft(lab, *everything(lab), line(lab, lab.detection, 40_000))
    with pytest.raises(Refusal, match="h100 is over-committed"):
        publish(lab, plan)
    assert in_force(lab) == ([0], None, 300, 0, 0)


def test_publishing_nudges_the_engine_at_once(lab, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        lab.set_hours({lab.evals: 10})
    assert CycleTrigger.objects.get().sent_at == START


def test_only_the_version_that_was_seen_is_published(lab):
    plan = draft(lab, line(lab, lab.language, 900))
    drafts.edit_plan(actor=lab.manager, plan=plan, edits=[line(lab, lab.evals, 900)])
    with pytest.raises(Conflict, match="since you opened it"):
        publishing.publish(actor=lab.leader, plan=plan, version=plan.version, reason="Why")
    publish(lab, plan)
    with pytest.raises(Conflict, match="is published"):
        publish(lab, plan)


def test_a_line_whose_starting_point_has_changed_waits_until_somebody_has_looked(lab):
    plan = draft(lab, line(lab, lab.evals, 900))
    lab.set_hours({lab.evals: 50})
    with pytest.raises(Conflict, match="has been changed to 50 GPU-hours since"):
        publish(lab, plan)
    publish(lab, drafts.keep_figures(actor=lab.leader, plan=plan, version=plan.version))
    assert lab.hours(lab.evals) == [900]


def test_a_program_does_not_replace_another_persons_line_without_naming_the_version(lab):
    plan = draft(lab, line(lab, lab.evals, 900))
    with pytest.raises(Conflict, match="leader has just set"):
        drafts.edit_plan(actor=lab.manager, plan=plan, edits=[line(lab, lab.evals, 5)])
    drafts.edit_plan(actor=lab.manager, plan=plan, edits=[line(lab, lab.evals, 5)], version=plan.version)
    assert plan.changes.get().after == 5 * HOUR


def test_a_manager_writes_only_their_own_lines_and_publishes_only_a_plan_of_those(lab):
    for change in (line(lab, lab.language, 1), line(lab, lab.detection, 1), *everything(lab)[1:]):
        with pytest.raises(Forbidden):
            draft(lab, change, actor=lab.manager)
    with pytest.raises(Forbidden):
        publish(lab, draft(lab, line(lab, lab.language, 900), line(lab, lab.evals, 1)), lab.manager)


def test_capacity_is_less_maintenance_and_a_node_counts_once(lab):
    repairs = {"kind": "maintenance", "owner": None, "gpus": 0, "actor": lab.operator}
    lab.open_window(24, 48, nodes=["node001"], **repairs)
    lab.open_window(36, 60, **repairs)
    most = 16 * 90 * 24 - 8 * 12 - 16 * 24
    with pytest.raises(Refusal, match=f"less maintenance, give {most:,} GPU-hours"):
        lab.set_hours({lab.evals: most + 1})
    lab.set_hours({lab.evals: most})


def test_a_plans_own_maintenance_and_windows_count_against_it(lab):
    repair = lab.window_edit(24, 48, kind="maintenance", owner=None, gpus=0)
    plan = draft(lab, repair, line(lab, lab.evals, 16 * 90 * 24), actor=lab.admin)
    assert "less maintenance" in Review(plan, Access(lab.admin)).problem_texts[0]
    with pytest.raises(Refusal, match="clashes with “Deadline”"):
        lab.publish(lab.window_edit(5, 7, gpus=9), lab.window_edit(6, 8, gpus=9))


def test_a_scheduled_plan_takes_effect_at_its_date_and_once(lab):
    plan = publish(lab, draft(lab, line(lab, lab.evals, 880)), at=START + timedelta(days=2))
    with pytest.raises(Conflict, match="is scheduled"):
        drafts.edit_plan(actor=lab.leader, plan=plan, edits=[line(lab, lab.evals, 1)])
    due_events.catch_up()
    assert not LedgerEntry.objects.exists()
    lab.wait(days=2)
    due_events.catch_up(), due_events.catch_up()
    pace = lab.pace(lab.evals)
    assert (pace.due_gpu_seconds, pace.to_come_gpu_seconds) == (0, 880 * HOUR)
    assert lab.inbox(lab.leader) == ["leader published a plan: A draft"]


@pytest.mark.parametrize("upset", ["overtaken", "demoted"])
def test_a_scheduled_plan_that_no_longer_holds_becomes_a_draft_and_says_why(lab, upset):
    plan = publish(lab, draft(lab, *everything(lab)[:2]), at=START + timedelta(days=1))
    if upset == "overtaken":
        lab.set_hours({lab.evals: 5})
    else:
        accounts.set_role(actor=lab.admin, user=lab.leader, account=lab.root, kind="member")
    lab.wait(days=1)
    due_events.catch_up()
    plan.refresh_from_db()
    assert (plan.state, in_force(lab)[1]) == (Plan.State.DRAFT, None)
    assert ("has been changed" if upset == "overtaken" else "Only a manager") in plan.failure
    assert lab.inbox(lab.leader)[-1] == "“A draft” could not be published"


def test_a_plan_is_not_scheduled_for_after_its_window_opens(lab):
    with pytest.raises(Refusal, match="starts in the future"):
        publish(lab, draft(lab, lab.window_edit(5, 7)), at=START + timedelta(days=1))


@pytest.mark.parametrize(("start", "hours"), [("budgets", 2160), ("use", 4368), ("unmet", 2220), ("requests", 70)])
def test_next_quarter_starts_from_this_ones_budgets_use_or_requests(lab, start, hours):
    lab.set_hours({lab.language: 3000, lab.pretraining: 2160})
    lab.use(lab.pretraining, 2, 24)
    metering.meter(lab.cluster)
    decide(actor=lab.manager, request=lab.ask(60), amount=0, reason="No")
    coming = find_period("2027-Q2")
    lab.ask(70, period=coming)
    publish(lab, start_plan(actor=lab.leader, title="Q2", period=coming, start=start))
    assert lab.hours(lab.pretraining, period=coming) == [hours]


def test_last_quarters_budgets_are_cut_in_proportion_to_fit_a_shorter_quarter(lab):
    lab.wait(days=273)
    lab.set_hours({lab.language: 12 * 92 * 24, lab.pretraining: 12 * 92 * 24, lab.detection: 4 * 92 * 24})
    plan = start_plan(actor=lab.leader, title="Q1", period=(coming := find_period("2028-Q1")), start="budgets")
    publish(lab, plan)
    assert lab.hours(lab.pretraining, lab.detection, period=coming) == [12 * 91 * 24, 4 * 91 * 24]
    assert plan.note == "The figures are cut in proportion to fit 2028-Q1, which has 34,944 GPU-hours on h100."


def test_editing_a_window_leaves_its_past_as_it_was(lab):
    daily = {"kind": "exclusive", "recurrence": "FREQ=DAILY"}
    first = lab.open_window(1, 3, gpus=8, **daily)
    lab.wait(hours=26)
    lab.open_window(1, 3, gpus=2, replacing=first, **daily)
    lab.wait(hours=34)
    assert lab.pace(lab.detection).used_gpu_seconds == (8 * 3 + 2 * 3) * HOUR
    with pytest.raises(Refusal, match="edited since"):
        lab.publish(edits.no_window(Window.objects.get(pk=first.pk)))


def test_a_window_cannot_be_turned_into_maintenance_by_an_operator(lab):
    window = lab.open_window(5, 7)
    with pytest.raises(Forbidden):
        lab.open_window(5, 7, replacing=window, actor=lab.operator, kind="maintenance", owner=None, gpus=0)


def test_the_nearest_override_of_each_term_applies(lab):
    lab.publish(
        *edits.contract(lab.cluster, {"longest_protection_s": 24 * HOUR, "notice_s": 900}, lab.language),
        *edits.contract(lab.cluster, {"longest_protection_s": 2 * HOUR}, lab.evals),
    )
    for project, hours in [(lab.evals, 3), (lab.detection, 9)]:
        with pytest.raises(Refusal, match="protected for at most"):
            lab.submit(project, min_runtime_s=hours * HOUR)
    attempts = [
        lab.run(project, min_runtime_s=h * HOUR).attempts.get()
        for project, h in [(lab.pretraining, 24), (lab.evals, 2)]
    ]
    assert [(each.protection_s // HOUR, each.notice_s) for each in attempts] == [(24, 900), (2, 900)]
