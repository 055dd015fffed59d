import pytest

from budgets.errors import Conflict, Forbidden, Refusal
from scheduling.clusters import inventory
from scheduling.cycle.queue_status import queue_of
from scheduling.jobs import actions, checkpoints, edits, lookup, submission
from scheduling.jobs.actions import Action
from scheduling.jobs.submission import JobRequest
from scheduling.models import Job
from tests.lab import HOUR


def states():
    return list(Job.objects.order_by("pk").values_list("state", flat=True))


def act(lab, action, *job_ids, actor=None, **details):
    return actions.act_on_many(actor=actor or lab.leader, action=Action(action), job_ids=job_ids, **details)


def test_a_held_job_neither_starts_nor_counts_as_wanted_until_it_is_released(lab):
    lab.set_hours({lab.pretraining: 1000})
    job = lab.submit()
    act(lab, "hold", job.pk)
    lab.wait(hours=2)
    assert (lab.cycle(), lab.pace(lab.pretraining).wanted_gpu_seconds) == ([], 0)
    act(lab, "release", job.pk)
    assert [each.attempt.job_id for each in lab.cycle()] == [job.pk]


def test_a_running_job_cannot_be_held(lab):
    with pytest.raises(Conflict, match="is running, and only a waiting job can be held"):
        actions.act_on_one(actor=lab.leader, action=Action.HOLD, job=lab.run())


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
        ({"sweep": {"A": []}}, "needs values"),
        ({"sweep": {"A": ["x" * 1000]}, "command": ["{A}" * 300]}, "256,000 characters together"),
        ({"copies": 100, "command": ["x" * 200_000]}, "16,000,000 characters together"),
        ({"copies": 2, "job_class": "debug"}, "cannot be an array"),
    ]:
        with pytest.raises(Refusal, match=cause):
            lab.submit(**details)
    assert states() == []


def test_a_bulk_action_skips_jobs_in_the_wrong_state_and_changes_none_if_one_is_not_the_actors(lab):
    members = lookup.array_members(lab.submit(actor=lab.researcher, gpus=8, copies=4).pk)
    lab.cycle()
    foreign = lab.submit(lab.detection)
    with pytest.raises(Forbidden, match=f"job {foreign.pk}"):
        act(lab, "cancel", *members, foreign.pk, actor=lab.researcher)
    assert act(lab, "hold", *members, actor=lab.researcher).summary == (
        f"Held 2 jobs. Not changed: job {members[0]} (running), job {members[1]} (running)."
    )
    act(lab, "cancel", *members, actor=lab.researcher)
    assert states() == ["running", "running", "cancelled", "cancelled", "queued"]
    assert [each.kind for each in lab.cluster.decisions.all()] == ["start", "start", "kill", "kill"]


def test_a_lead_reorders_their_project_and_no_other_project_loses_a_place(lab):
    lab.set_hours({lab.pretraining: 1000, lab.detection: 1000})
    first, second, third = (lab.submit(actor=lab.researcher, priority=each).pk for each in (1000, 0, 0))
    other = lab.submit(lab.detection).pk
    place = [each.job_id for each in queue_of(lab.cluster)].index(other)
    with pytest.raises(Forbidden):
        edits.reorder(actor=lab.researcher, project=lab.pretraining, job_ids=[third])
    with pytest.raises(Refusal, match="is not one of"):
        edits.reorder(actor=lab.manager, project=lab.pretraining, job_ids=[other])
    edits.reorder(actor=lab.manager, project=lab.pretraining, job_ids=[third, second])
    order = [each.job_id for each in queue_of(lab.cluster)]
    assert (order.pop(place), order) == (other, [third, second, first])


def test_a_waiting_job_can_be_shortened_and_sent_to_more_clusters_but_not_lengthened(lab):
    lab.run(replicas=2, gpus=8)
    job, other = lab.submit(min_runtime_s=HOUR), lab.add_cluster("b200")
    with pytest.raises(Refusal, match="only be shortened"):
        edits.change(actor=lab.leader, job=job, min_runtime_s=2 * HOUR)
    with pytest.raises(Refusal, match="Priority must lie"):
        edits.change(actor=lab.leader, job=job, clusters=["b200"], priority=5000)
    assert lab.cycle(other) == []
    edits.change(actor=lab.leader, job=job, min_runtime_s=600, clusters=["b200"])
    assert [each.attempt.protection_s for each in lab.cycle(other)] == [600]


def test_a_debug_job_needs_neither_project_nor_cluster_and_goes_wherever_it_fits(lab):
    lab.add_cluster("small", nodes=1)
    lab.submit(lab.evals, actor=lab.manager)
    asked = JobRequest(replicas=2, gpus_per_replica=4).with_changes(preset="debug")
    inventory.apply_inventory(lab.cluster, inventory.identical_nodes(2, 2))
    job = submission.submit(actor=lab.manager, request=asked).job
    assert (job.project, [each.name for each in job.clusters.all()], job.min_runtime_s) == (lab.evals, ["small"], 900)
    with pytest.raises(Refusal, match="Name one of your projects: language/evals, language/pretraining"):
        submission.submit(actor=lab.manager, request=JobRequest(clusters=["small"]))


def test_a_fault_is_refunded_back_to_the_checkpoint_that_the_job_reported_itself(lab):
    job = lab.run(gpus=2)
    lab.wait(hours=1)
    checkpoints.report_checkpoint(actor=lab.leader, job=job)
    lab.wait(minutes=10)
    assert lab.report(job, "lost").refunded_gpu_seconds == 2 * 600


def test_a_batch_is_queued_whole_or_not_at_all_with_queries_that_do_not_grow(lab, django_assert_max_num_queries):
    lab.set_hours({lab.pretraining: 7, lab.evals: 5, lab.detection: 3})
    requests = [JobRequest(each.path) for each in (lab.pretraining, lab.evals, lab.detection)] * 7
    with pytest.raises(Refusal, match=r"jobs\.21: This job can never fit"):
        submission.submit_batch(actor=lab.leader, requests=[*requests, JobRequest("language/evals", replicas=99)])
    assert states() == []
    with django_assert_max_num_queries(17):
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
