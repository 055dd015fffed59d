import re

import pytest
from django.forms.models import model_to_dict

from scheduling.models import Job

FORM = "/jobs/new/"


def test_the_quote_tells_class_and_cost_and_submits_nothing(lab, visitor):
    researcher = visitor("researcher")
    fields = researcher.shown(FORM) | {"project": "language/pretraining", "replicas": 2, "gpus_per_replica": 4}
    assert "is protected for 1 h 30 min (12 GPU-hours)" in researcher.send(
        "/jobs/preview/", **fields, min_runtime_s="90m"
    )
    assert "A free job costs nothing" in researcher.send("/jobs/preview/", **fields | {"preset": "free"})
    assert not Job.objects.exists()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"project": "vision/detection"}, "not one of the available choices"),
        ({"gpus_per_replica": 9}, "can never fit on h100"),
        ({"replicas": 0}, "must lie between 1 and"),
        ({"min_runtime_s": "9h"}, "protected for at most 8 h"),
        ({"min_runtime_s": "90"}, "Give a unit"),
        ({"command": "echo 'open"}, "No closing quotation"),
        ({"environment": "JUST_A_NAME"}, "not written as NAME=value"),
        ({"clusters": []}, "at least one cluster"),
    ],
)
def test_a_job_that_cannot_run_is_refused_with_its_cause(lab, visitor, fields, cause):
    assert cause in visitor("researcher").edit(FORM, **{"project": "language/pretraining"} | fields)
    assert not Job.objects.exists()


def test_submitting_a_job_again_gives_the_same_job(lab, visitor):
    details = {"command": ["sh", "-c", "echo 'a b'"], "environment": {"A": "b=c"}, "mounts": ["/data"], "priority": 3}
    first = lab.submit(name="sweep", min_runtime_s=5401, cpu_millis=1500, memory_mib=1025, resumable=False, **details)
    visitor("leader").edit(f"{FORM}?like={first.pk}")
    one, other = (model_to_dict(job, exclude=["id"]) for job in Job.objects.all())
    assert (one, Job.objects.last().environment) == (other, {"A": "b=c"})


def test_a_jobs_page_follows_it_through_queue_start_notice_requeue_and_end(lab, visitor):
    lab.set_hours({lab.pretraining: 100, lab.detection: 30_000})
    job = lab.submit(replicas=2, gpus=8, min_runtime_s=600)

    def page():
        return visitor("researcher").read(f"/jobs/{job.pk}/")

    assert "is number 1 in the queue of h100" in page()
    lab.cycle()
    assert "the launcher is starting it" in page()
    lab.report(job, "started")
    assert "protected until" in page()
    lab.wait(hours=1)
    rival = lab.submit(lab.detection, gpus=8)
    lab.cycle()
    assert f"See job {rival.pk}" in page()
    lab.report(job, "ended", interrupted=True)
    lab.cycle()
    assert "Why is it waiting?" in page()
    lab.report(rival, "ended", started_at=job.queued_at)
    lab.cycle()
    lab.report(job, "started")
    lab.wait(minutes=30)
    lab.report(job, "ended")
    steps = re.findall(r"</span><strong>(\w+)[^<]*</strong><time", page())
    assert steps == [
        "Submitted",
        "Placed",
        "Started",
        "Protection",
        "Given",
        "Preempted",
        "Queued",
        "Placed",
        "Started",
        "Protection",
        "Completed",
    ]
    assert "It cost <strong>24 GPU-hours</strong>" in page()


def test_its_owner_renews_upgrades_and_cancels(lab, visitor):
    session, free = (lab.run(actor=lab.researcher, job_class=each) for each in ("session", "free"))
    researcher = visitor("researcher")
    assert "at most 4 h" in researcher.send(f"/jobs/{session.pk}/renew/", protection_s="5h")
    assert "Renewed by researcher for 2 h" in researcher.send(f"/jobs/{session.pk}/renew/", protection_s="2h")
    assert "Upgraded by researcher" in researcher.edit(f"/jobs/{free.pk}/upgrade/")
    assert "told to stop" in researcher.send(f"/jobs/{free.pk}/cancel/")


def test_the_list_is_filtered_and_paged_through_its_url(lab, visitor):
    for number in range(52):
        lab.submit(lab.detection if number else lab.evals, name=f"run-{number}")

    def names(**query):
        return re.findall(r"run-(\d+)</span>", visitor("researcher").read("/jobs/", **query))

    assert len(names()) == 50
    assert names(before=Job.objects.get(name="run-2").pk) == ["1", "0"]
    assert names(account="language") == ["0"]
    assert names(q="RUN-51") == ["51"]
    assert names(whose="mine") == names(state="running") == []
