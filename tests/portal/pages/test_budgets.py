import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from budgets.models import Account, LedgerEntry
from governance.models import Plan
from governance.plans import edits
from tests.lab import HOUR, START

EDITOR = "/budgets/edit/"


def cells(lab, **amounts):
    return {f"hours-{lab.cluster.pk}-{Account.objects.get(name=name).pk}": text for name, text in amounts.items()}


def opened(visitor, path=EDITOR):
    grid = visitor.client.get(path).context["grid"]
    shown = [cell for line in grid.lines for cell in line.cells if cell.is_editable]
    return {cell.name: cell.text for cell in shown} | {"shown_facts": json.dumps(grid.facts)}


def type_in(lab, visitor, path=EDITOR, **amounts):
    return visitor.send(path, **opened(visitor, path) | cells(lab, **amounts))


def publish(visitor, reason="A reason"):
    return visitor.open(Plan.objects.last().path)(reason=reason)


def test_a_leader_types_budgets_and_everyone_sees_them_against_pace(lab, visitor):
    leader = visitor("leader")
    assert "projects gain <strong>12,960 GPU-hours" in type_in(lab, leader, language="20k", pretraining="12,960")
    assert not LedgerEntry.objects.exists()
    assert "The plan is published" in publish(leader, "Q1 plan")
    lab.run(gpus=8)
    lab.wait(hours=10)
    page = visitor("outsider").read(f"/accounts/{lab.pretraining.pk}/")
    assert "<strong>80</strong> of 12,960 GPU-hours in 2027-Q1, 133\xa0% of what was due" in page
    assert "7,040 GPU-hours" in visitor("outsider").read(f"/accounts/{lab.language.pk}/")
    assert "Q1 plan" in visitor("outsider").read("/ledger/", account="language")


def test_shares_and_gpus_are_worked_out_into_hours(lab, visitor):
    leader = visitor("leader")
    type_in(lab, leader, language="50%", pretraining="25 %", evals="2 GPUs for 3 weeks", detection="4 GPUs")
    publish(leader)
    assert lab.hours(lab.language, lab.pretraining, lab.evals, lab.detection) == [17_280, 4320, 1008, 8640]


def test_totals_follow_what_is_typed_and_nothing_is_saved(lab, visitor):
    leader = visitor("leader")
    typed = opened(leader) | cells(lab, language="1k", evals="400", detection="40k")
    page = leader.client.post(EDITOR, typed, headers={"HX-Request": "true"}).text
    assert "600 in reserve" in page
    assert "6,440 GPU-h over" in page
    assert not Plan.objects.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-5", "cannot be negative"),
        ("lots", "not a number of GPU-hours"),
        ("1.500", "can be read in two ways"),
        ("120%", "at most 100 %"),
        ("8 GPUs for ever", "not a duration"),
        ("99999999M", "more than any cluster has"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause_and_no_line_is_saved(lab, visitor, text, cause):
    page = type_in(lab, visitor("leader"), detection="10", evals=text)
    assert cause in page
    assert 'value="10"' in page
    assert not Plan.objects.exists()


def test_a_draft_may_be_over_committed_but_cannot_be_published_so(lab, visitor):
    leader = visitor("leader")
    assert "language is over-committed by 1 GPU-hour" in type_in(lab, leader, language="100", evals="101")
    assert "Nothing was changed" in publish(leader)
    assert not LedgerEntry.objects.exists()


def test_two_people_editing_a_draft_at_once_never_overwrite_each_other_unseen(lab, visitor):
    leader, manager = visitor("leader"), visitor("manager")
    type_in(lab, leader, language="1000")
    path = f"{Plan.objects.get().path}edit/"
    stale = opened(leader, path)
    type_in(lab, manager, path, evals="100")
    leader.send(path, **stale | cells(lab, detection="50"))
    refused = leader.client.post(path, stale | cells(lab, evals="70", pretraining="5"))
    assert "manager has just set language/evals on h100 in 2027-Q1 to 100 GPU-hours" in refused.text
    assert sorted(change.after // HOUR for change in Plan.objects.get().changes.all()) == [50, 100, 1000]
    [evals] = cells(lab, evals="")
    leader.send(path, **stale | {evals: "70", "shown_facts": json.dumps(refused.context["grid"].facts)})
    assert Plan.objects.get().changes.get(account=lab.evals).after == 70 * HOUR


def test_a_manager_divides_their_own_programme_and_nothing_else(lab, visitor):
    lab.set_hours({lab.language: 1000})
    manager = visitor("manager")
    type_in(lab, manager, f"{EDITOR}?account={lab.root.pk}", evals="60%", language="5000", detection="5000")
    publish(manager)
    assert lab.hours(lab.evals, lab.language, lab.detection) == [600, 1000, 0]


def test_emptying_a_field_takes_a_projects_budget_away_and_makes_a_parent_the_sum_of_its_parts(lab, visitor):
    lab.set_hours({lab.language: 1000, lab.evals: 10, lab.pretraining: 20})
    leader = visitor("leader")
    type_in(lab, leader, language="", evals="")
    publish(leader)
    assert lab.hours(lab.language) == [20]


def test_a_form_that_is_sent_twice_acts_once(lab, visitor):
    lab.set_hours({lab.language: 1000})
    manager = visitor("manager")
    fields = {"cluster": "h100", "period": "2027-Q1", "source": lab.language.pk, "target": lab.evals.pk, "reason": "r"}
    for once in ("a", "a", "b"):
        manager.send("/movements/new/", gpu_seconds="100", once=once, **fields)
    assert lab.hours(lab.evals) == [200]


def test_a_large_tree_is_shown_a_level_and_a_page_at_a_time(lab, visitor):
    for number in range(70):
        lab.account(lab.vision, f"p{number:02}")
    leader = visitor("leader")
    assert "71 below" in leader.read("/budgets/")
    assert "p69" not in leader.read("/budgets/", account=lab.vision.pk)
    assert "p69" in leader.read(EDITOR, account=lab.vision.pk, page=2)


def test_the_jobs_behind_a_figure_add_up_to_it(lab, visitor):
    lab.set_hours({lab.pretraining: 5000})
    lab.open_window(30, 32, kind="exclusive", owner=lab.pretraining, gpus=4)
    first = lab.use(lab.pretraining, 8, 26)
    lab.wait(hours=8)
    lab.run(gpus=2)
    lab.wait(minutes=90)
    assert lab.pace(lab.pretraining).used_gpu_seconds == 219 * HOUR
    path, outsider = f"/accounts/{lab.pretraining.pk}/charges/", visitor("outsider")
    assert "<strong>219 GPU-hours</strong>, of which 8 in exclusive" in outsider.read(path)
    assert outsider.client.get(path, {"day": "2027-01-01"}).context["costs"] == [(first, 192 * HOUR)]


def test_a_day_names_the_jobs_that_waited_on_it(lab, visitor):
    lab.run(lab.detection, gpus=8, replicas=2, min_runtime_s=8 * HOUR)
    waiting = lab.submit(gpus=4)
    lab.wait(hours=2)
    page = visitor("outsider").client.get(f"/accounts/{lab.pretraining.pk}/charges/", {"day": "2027-01-01"})
    assert page.context["waits"] == [(waiting, 8 * HOUR)]


def test_a_cap_that_is_set_on_the_page_binds_the_next_job(lab, visitor):
    assert "GRANT-7" in visitor("manager").edit(
        f"/budgets/terms/{lab.evals.pk}/", cap_gpus=4, funding_code="GRANT-7", reason="r"
    )
    assert "can never fit" in visitor("manager").edit("/jobs/new/", project="language/evals", gpus_per_replica=8)


LISTS = "budgets budgets/edit ledger jobs accounts people plans requests movements inbox audit clusters/h100/calendar"


def test_the_number_of_queries_does_not_grow_with_the_rows(lab, visitor):
    leader, counts = visitor("leader"), {"a": {}, "bcdef": {}}
    for batch in counts:
        for name in batch:
            project = lab.account(lab.vision, name)
            lab.set_hours({project: 100})
            person = lab.person(name, project, "manager")
            lab.ask(10, person, project)
            lab.move(project, lab.evals, 1, "loan", ends_at=START + timedelta(days=9))
            lab.open_window(50, 51, owner=project, gpus=1)
            job = lab.run(project, person)
            lab.wait(minutes=5)
            lab.report(job, "ended")
        for path in ["/", "/?view=work", "/search/?q=a", *(f"/{each}/" for each in LISTS.split())]:
            leader.read(path)
            with CaptureQueriesContext(connection) as queries:
                leader.read(path)
            counts[batch][path] = len(queries)
    assert counts["a"] == counts["bcdef"]


def test_a_projects_page_shows_the_funding_code_that_its_charges_inherit(lab, visitor):
    lab.set_hours({lab.pretraining: 100})
    lab.publish(edits.funding_code(lab.cluster, lab.language, "GRANT-7"))
    assert "GRANT-7" in visitor("researcher").read(f"/accounts/{lab.pretraining.pk}/")


def test_a_budget_that_runs_out_within_a_day_in_any_case_shows_times_and_not_one_date_thrice(lab, visitor):
    lab.set_hours({lab.pretraining: 8 * 50})
    lab.use(lab.pretraining, 8, 49)
    lab.pace(lab.root)
    page = re.sub("<[^>]*>", "", visitor("leader").read(f"/accounts/{lab.pretraining.pk}/"))
    assert "run out on 3 January, even if it is quiet." in page
    assert re.search(r"3 Jan01:\d\d to 0\d:\d\d", page)
