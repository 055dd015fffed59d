from datetime import timedelta

import pytest

from budgets.errors import Forbidden, Refusal
from governance.plans import edits
from scheduling.clusters import protection_grants
from scheduling.jobs import submission
from scheduling.models import Job
from tests.lab import HOUR, START


def quote(lab, **details):
    return submission.quote(actor=lab.researcher, request=submission.JobRequest("language/pretraining", **details))


def test_a_quote_tells_class_and_cost_and_saves_nothing(lab):
    batch = quote(lab, gpus_per_replica=4, min_runtime_s=2 * HOUR)
    assert "costs 4 GPU-hours for each hour that it runs, and is protected for 2 h (8 GPU-hours)" in batch.summary
    assert "no budget left on h100" in batch.warnings[0]
    assert batch.summary.endswith("cost extra: 0.33 GPU-hours if others take 5 min to leave for it.")
    assert quote(lab, min_runtime_s=0).summary.startswith("A free job costs nothing")
    assert not Job.objects.exists()


def test_a_job_that_names_no_minimum_runtime_is_not_free(lab):
    assert (lab.submit().job_class, lab.submit().min_runtime_s) == ("batch", HOUR)


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ({"gpus": 9}, "can never fit"),
        ({"gpus": 8, "replicas": 3}, "can never fit"),
        ({"labels": {"fabric": "quantum"}}, "can never fit.*fabric"),
        ({"gpus": -1}, "between 0 and"),
        ({"replicas": 10**9}, "between 1 and"),
        ({"min_runtime_s": 9 * HOUR}, "at most 8 h"),
        ({"min_runtime_s": -1}, "minimum runtime"),
        ({"job_class": "free", "min_runtime_s": 60}, "free job has no minimum runtime"),
        ({"job_class": "urgent"}, "class is one of"),
        ({"job_class": "debug", "gpus": 8, "replicas": 2}, "at most 8 GPUs"),
        ({"job_class": "debug", "min_runtime_s": HOUR}, "at most 15 min"),
        ({"clusters": ["a100"]}, "The clusters are h100"),
        ({"command": ["x" * 100_000] * 3}, "at most 256,000 characters"),
        ({"command": ["x" * 255_000], "image": "x" * 500, "tolerations": ["x" * 400] * 2}, "at most 256,000"),
        ({"tolerations": [f"{each:0400}" for each in range(100)]}, "at most 4,000 characters"),
        ({"tolerations": ["x" * 400] * 9, "copies": 1000}, "at most 1,000,000 characters of labels and tolerations"),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_the_reason(lab, details, cause):
    with pytest.raises(Refusal, match=cause):
        lab.submit(**details)
    assert not Job.objects.exists()


def test_a_job_over_a_cap_above_its_project_is_refused(lab):
    lab.publish(edits.cap(lab.cluster, lab.language, 4))
    with pytest.raises(Refusal, match=r"can never fit.*language"):
        lab.submit(gpus=5)


def test_only_members_submit_and_only_to_a_project(lab):
    with pytest.raises(Forbidden, match="not a member"):
        lab.submit(actor=lab.outsider)
    with pytest.raises(Refusal, match="not a project"):
        lab.submit(lab.language)


def test_chained_debug_jobs_run_into_the_daily_allowance_which_returns_the_next_day(lab):
    for _ in range(4):
        job = lab.run(job_class="debug", gpus=8)
        lab.wait(minutes=15)
        lab.report(job, "ended")
    with pytest.raises(Refusal, match="0 GPU-hours left of the 8"):
        lab.submit(job_class="debug")
    lab.wait(days=1)
    assert lab.submit(job_class="debug").state == "queued"


def test_a_person_has_only_so_many_sessions(lab):
    lab.submit(job_class="session"), lab.submit(job_class="session")
    with pytest.raises(Refusal, match="as many sessions"):
        lab.submit(job_class="session")


def test_approved_protection_beyond_the_contract_is_only_for_work_that_cannot_resume(lab):
    terms = {"protection_s": 48 * HOUR, "expires_at": START + timedelta(days=1), "reason": "No checkpoints."}
    protection_grants.grant_protection(actor=lab.leader, project=lab.pretraining, cluster=lab.cluster, **terms)
    with pytest.raises(Refusal, match="cannot resume"):
        lab.submit(min_runtime_s=48 * HOUR)
    job = lab.run(min_runtime_s=48 * HOUR, resumable=False)
    assert job.attempts.get().protected_until == START + timedelta(days=2)
    lab.wait(days=1)
    with pytest.raises(Refusal, match="leadership's approval"):
        lab.submit(min_runtime_s=48 * HOUR, resumable=False)


def test_a_tighter_contract_binds_waiting_jobs_but_not_those_that_have_begun(lab):
    running, waiting = lab.run(min_runtime_s=8 * HOUR), lab.submit(min_runtime_s=8 * HOUR)
    lab.publish(*edits.contract(lab.cluster, {"longest_protection_s": HOUR}))
    lab.cycle()
    assert [job.attempts.get().protection_s for job in (running, waiting)] == [8 * HOUR, HOUR]


def test_an_absurd_contract_is_refused(lab):
    with pytest.raises(Refusal, match="Notice must lie between 1 s and 1 h"):
        lab.publish(*edits.contract(lab.cluster, {"notice_s": -1, "debug_gpus": 2}))
    assert lab.cluster.contract.debug_gpus == 8


@pytest.mark.parametrize("name", ["export TOKEN", "", "A=B"])
def test_a_name_that_no_variable_can_have_is_refused(lab, name):
    with pytest.raises(Refusal, match="cannot name a variable"):
        lab.submit(environment={name: "1"})
