"""The forms about jobs act on what they showed."""

import re

import pytest
from django.db import connection

from portal.pages.common import pagination
from scheduling.jobs import actions, edits
from scheduling.jobs.actions import Action
from scheduling.models import Contract, Job
from tests.lab import HOUR
from tests.portal.pages.conftest import HiddenFields
from tests.portal.pages.test_researcher import words

FORM = "/jobs/new/"


def states():
    return list(Job.objects.order_by("pk").values_list("state", flat=True))


def test_a_tick_that_is_lost_with_its_job_cancels_nothing_else(lab, visitor):
    first = lab.submit(actor=lab.researcher, copies=3)
    said = visitor("researcher").send(f"/jobs/act/?array={first.pk}", action="cancel", array=first.pk)
    assert ("No job is ticked" in said, states()) == (True, ["queued"] * 3)


def test_the_buttons_for_a_filtered_array_act_on_the_jobs_that_it_listed_and_that_still_match(lab, visitor):
    first = lab.submit(actor=lab.researcher, copies=5, gpus=8).pk
    actions.act_on_many(actor=lab.researcher, action=Action.HOLD, job_ids=[first + 3, first + 4])
    query = f"?array={first}&state=queued"
    assert "The 3 unfinished jobs in this list" in visitor("researcher").read(f"/jobs/{query}")
    send = visitor("researcher").open(f"/jobs/{query}", f"/jobs/act/{query}")
    lab.cycle()
    actions.act_on_many(actor=lab.researcher, action=Action.RELEASE, job_ids=[first + 4])
    assert f"Cancelled 1 job. Not changed: job {first} (running), job {first + 1} (running)." in send(action="cancel")
    assert states() == ["running", "running", "cancelled", "held", "queued"]


@pytest.mark.parametrize("path", ["/", "/jobs/", "/jobs/?state=queued"])
def test_an_array_is_one_row_with_its_totals(lab, visitor, path):
    first = lab.submit(actor=lab.researcher, copies=5, gpus=8, name="scan-{index}")
    lab.cycle()
    lab.report(first, "started")
    lab.report(first, "ended")
    said = words(visitor("researcher").read(path))
    assert (said.count("scan-"), "array of 5 jobs 3 queued 1 running 1 completed Batch 40 h100" in said) == (1, True)


def test_paging_shows_every_job_and_array_once_however_they_fall_on_the_pages(lab, visitor, monkeypatch):
    monkeypatch.setattr(pagination, "PAGE_SIZE", 3)
    monkeypatch.setattr(pagination, "MOST_GROUPED", 7)
    if connection.vendor == "postgresql":
        # Ids past 32 bits. Unlike setval, this is rolled back with the test.
        connection.cursor().execute(f"ALTER TABLE scheduling_job ALTER id RESTART WITH {2**32}")
    made = [lab.submit(copies=copies).pk for copies in (1, 2, 16, 1, 1, 1, 4, 4, 1, 9)]
    researcher, query, seen = visitor("researcher"), {}, []
    while query is not None and len(seen) <= len(made):
        page = researcher.read("/jobs/", **query)
        seen += map(int, re.findall(r'<tr id="\w+-(\d+)', page))
        query = {"before": older[1]} if (older := re.search(r'before=(\d+)">Older', page)) else None
    assert seen == made[::-1]


def test_jobs_are_found_by_their_owners_name_in_any_case(lab, visitor):
    type(lab.researcher).objects.filter(pk=lab.researcher.pk).update(name="Éowyn of Rohan")
    job, _ = lab.submit(actor=lab.researcher), lab.submit()
    assert re.findall(r'<tr id="job-(\d+)', visitor("outsider").read("/jobs/", q="éowyn of")) == [str(job.pk)]


def test_a_change_keeps_a_priority_that_was_set_meanwhile_or_names_it(lab, visitor):
    job = lab.submit(actor=lab.researcher, min_runtime_s=HOUR)
    one, other = (visitor("researcher").open(f"/jobs/{job.pk}/change/") for _ in range(2))
    edits.change(actor=lab.manager, job=job, priority=7)
    one(min_runtime_s="30m")
    assert "Priority was “0”, and is now “7”" in other(priority=3)
    job.refresh_from_db()
    assert (job.priority, job.min_runtime_s) == (7, 1800)


def test_edits_that_come_after_the_start_are_refused_by_name_and_none_is_applied(lab, visitor):
    lab.add_cluster("b200")
    job = lab.submit(actor=lab.researcher, min_runtime_s=HOUR)
    send = visitor("researcher").open(f"/jobs/{job.pk}/change/")
    lab.cycle()
    assert "minimum runtime and clusters can be changed" in send(priority=3, min_runtime_s="30m", clusters=["b200"])
    assert Job.objects.get().priority == 0
    assert "has been changed" in send(priority=4)


@pytest.mark.parametrize(("label", "jobs"), [("Replace it", 2), ("Change it", 1)])
def test_the_link_beside_a_piece_of_advice_opens_a_form_that_follows_it(lab, visitor, label, jobs):
    lab.open_window(3, 9)
    environment = {"KEY": "first line\nsecond line "}
    job = lab.submit(actor=lab.researcher, gpus=8, min_runtime_s=8 * HOUR, environment=environment)
    lab.cycle()
    researcher = visitor("researcher")
    researcher.open(re.search(f'href="([^"]+)">{label}', researcher.read(f"/jobs/{job.pk}/"))[1])()
    [start] = lab.cycle()
    assert (start.attempt.job.environment, states()) == (environment, ["cancelled", "running"][-jobs:])


def test_a_job_is_not_submitted_on_other_terms_than_its_preview_showed(lab, visitor):
    researcher = visitor("researcher")
    fields = researcher.shown(FORM)
    previewed = researcher.preview("/jobs/preview/", **fields)
    Contract.objects.update(default_protection_s=7 * HOUR)
    assert "This has changed since the page was shown" in researcher.send(FORM, **fields, **previewed)
    assert states() == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sweep": "lr=1,2\r\nlr=3"}, "lr is given twice"),
        ({"environment": "A=1\r\nA =2"}, "A is given twice"),
        ({"labels": "zone=a\r\nzone=b"}, "zone is given twice"),
        ({"sweep": "LR=1,2", "command": "train {lr}"}, "Did you mean {LR}"),
        ({"command": "cd x; cmd >log"}, "only a shell understands “;”"),
        ({"preset": "free", "min_runtime_s": "2h"}, "A free job has no minimum runtime"),
    ],
)
def test_nothing_that_is_typed_is_dropped(lab, visitor, fields, cause):
    assert cause in visitor("researcher").edit(FORM, **fields)
    assert states() == []


def test_the_preview_of_a_renewal_tells_its_cost_and_renews_nothing(lab, visitor):
    lab.set_hours({lab.pretraining: 3})
    job = lab.run(actor=lab.researcher, job_class="session", gpus=2)
    client, until = visitor("researcher").client, job.attempts.get().protected_until
    said = client.post(f"/jobs/{job.pk}/renew/", {"protection_s": "4h"}, headers={"HX-Request": "true"}).text
    assert "8 GPU-hours of protection is more than the 3 GPU-hours" in said
    assert (job.attempts.get().protected_until, job.notes.count()) == (until, 0)


def test_a_replacement_does_not_undo_what_was_done_to_the_job_meanwhile(lab, visitor):
    job, researcher = lab.submit(actor=lab.researcher), visitor("researcher")
    path = f"/jobs/new/?replace={job.pk}"
    form = researcher.shown(path) | HiddenFields(researcher.client.get(path).text, path).forms[path]
    actions.act_on_one(actor=lab.manager, action=Action.PRIORITY, job=job, priority=7)
    form |= researcher.preview(f"/jobs/preview/?replace={job.pk}", **form | {"once": "preview"})
    assert f"The priority of job {job.pk} was “0”, and is now “7”" in researcher.send(path, **form)
    assert Job.objects.get().state == "queued"
