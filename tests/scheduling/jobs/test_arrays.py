import pytest

from budgets.errors import Refusal
from scheduling.jobs import actions, submission
from scheduling.jobs.actions import Action
from scheduling.jobs.submission import JobRequest
from scheduling.models import Job
from tests.lab import HOUR


def states():
    return list(Job.objects.order_by("pk").values_list("state", flat=True))


def act(lab, action, *job_ids, actor=None, **details):
    return actions.act_on_many(actor=actor or lab.leader, action=Action(action), job_ids=job_ids, **details)


def test_a_sweep_makes_a_job_for_each_combination_and_fills_in_only_its_own_names(lab):
    command = ["train", "--lr={LR}", "{index}", "${other}", "{{x}}"]
    first = lab.submit(sweep={"LR": ["0.1", "{index}; rm"], "SEED": ["1"]}, copies=2, command=command)
    made = list(Job.objects.filter(array=first.pk, clusters=lab.cluster).order_by("array_index"))
    assert [job.command[1:3] for job in made[1:3]] == [["--lr=0.1", "1"], ["--lr={index}; rm", "2"]]
    assert (len(made), made[0].name, made[0].command[3:]) == (4, "index 0", command[3:])
    assert made[1].environment == {"LR": "0.1", "SEED": "1", "TRANCHE_ARRAY_INDEX": "1"}


def test_an_array_that_cannot_be_is_refused_whole(lab):
    for details, cause in [
        ({"sweep": {name: list("0123456789") for name in "ABCDEFGHIJKL"}}, "1 to 1,000 jobs"),
        ({"copies": 0}, "1 to 1,000 jobs"),
        ({"sweep": {"A B": ["1"]}}, "cannot be swept"),
        ({"sweep": {"A": []}}, "over no values"),
        ({"sweep": {"A": ["x" * 1000]}, "command": ["{A}" * 300]}, "256,000 characters together"),
        ({"copies": 100, "command": ["x" * 200_000]}, "16,000,000 characters together"),
        ({"copies": 2, "job_class": "debug"}, "cannot be an array"),
    ]:
        with pytest.raises(Refusal, match=cause):
            lab.submit(**details)
    assert states() == []


def test_a_batch_is_queued_whole_or_not_at_all_with_queries_that_do_not_grow(lab, django_assert_max_num_queries):
    lab.set_hours({lab.pretraining: 7, lab.evals: 5, lab.detection: 3})
    requests = [JobRequest(each.path) for each in (lab.pretraining, lab.evals, lab.detection)] * 7
    with pytest.raises(Refusal, match=r"jobs\.21: This job can never fit"):
        submission.submit_batch(actor=lab.leader, requests=[*requests, JobRequest("language/evals", replicas=99)])
    assert states() == []
    with django_assert_max_num_queries(20):
        quotes = submission.submit_batch(actor=lab.leader, requests=requests)
    assert [each.remaining_gpu_seconds // HOUR for each in quotes[:3]] == [7, 5, 3]
    assert Job.objects.queued_on(lab.cluster).count() == 21


def test_a_project_has_only_so_many_unfinished_jobs(lab, monkeypatch):
    monkeypatch.setattr(submission, "MAX_UNFINISHED", 3)
    first = lab.submit(copies=3)
    with pytest.raises(Refusal, match="may have 3 unfinished jobs, and this would make 4"):
        lab.submit()
    act(lab, "cancel", first.pk)
    assert [lab.submit(each).state for each in (lab.pretraining, lab.evals)] == ["queued"] * 2
