import pytest

from budgets.tree import Tree
from scheduling.analytics.fair_share import FairShareRanking
from scheduling.cycle import queue_status
from scheduling.jobs import previews, submission
from scheduling.models import Job
from tests.lab import HOUR


@pytest.fixture(params=["worked out", "stored"])
def preview(lab, request, monkeypatch):
    if request.param == "stored":
        monkeypatch.setattr(queue_status, "LARGE", 0)

    def of(**details):
        lab.cycle()
        queue_status.refresh_due()
        asked = submission.JobRequest("language/pretraining", ["h100"], **details)
        return previews.preview(submission.quote(actor=lab.researcher, request=asked))

    return of


def offers(found):
    return {each.words: each.start.when for each in found.sooner}


def test_a_job_that_would_run_into_a_window_is_offered_the_longest_protection_that_fits_before_it(lab, preview):
    lab.open_window(3, 9)
    found = preview(gpus_per_replica=8, min_runtime_s=8 * HOUR)
    assert found.starts[0].wait_s == 9 * HOUR + 300
    assert offers(found) == {"With 2 h of protection": "at once"}
    assert offers(preview(gpus_per_replica=8, min_runtime_s=8 * HOUR, resumable=False)) == {}
    assert not Job.objects.exists()
    lab.submit(gpus=8, **found.sooner[0].changes)
    assert [each.kind for each in lab.cycle()] == ["start"]


def test_fewer_gpus_and_another_cluster_are_offered_if_they_would_start_sooner(lab, preview):
    for gpus in (8, 6):
        lab.run(lab.detection, gpus=gpus, min_runtime_s=4 * HOUR)
    lab.add_cluster("b200")
    assert offers(preview(gpus_per_replica=8)) == {"With 2 GPUs": "at once", "On b200": "at once"}


def test_free_work_is_no_obstacle_beyond_its_notice(lab, preview):
    lab.run(lab.detection, replicas=2, gpus=8, min_runtime_s=0)
    found = preview(gpus_per_replica=8)
    assert (found.starts[0].when, found.starts[0].wait_s, found.sooner) == ("within 1 min", 30, [])


def test_a_silent_cluster_offers_no_start(lab):
    lab.wait(minutes=5)
    [start] = previews.preview(submission.quote(actor=lab.researcher, request=submission.JobRequest())).starts
    assert (start.when, "is silent" in start.why) == ("not for now", True)


def test_a_score_is_made_of_the_figures_that_explain_it_and_ranks_follow_the_queue(lab):
    lab.set_hours({lab.pretraining: 8640, lab.evals: 8640})
    lab.run(replicas=2, gpus=8, min_runtime_s=3 * HOUR)
    lab.wait(hours=1)
    behind, ahead = lab.submit(), lab.submit(lab.evals)
    shares = FairShareRanking(lab.cluster, Tree.load())
    score = shares[lab.pretraining].score
    assert (score.protected_gpu_seconds, score.used_gpu_seconds) == (16 * HOUR, pytest.approx(16 * HOUR, rel=0.02))
    made = (score.used_gpu_seconds + score.protected_gpu_seconds) / score.entitled_gpu_seconds
    assert score.value == pytest.approx(made, rel=0.001)
    assert [(shares[each].rank, shares[each].status) for each in (lab.evals, lab.pretraining, lab.detection)] == [
        (1, "owed"),
        (2, "ahead"),
        (1, "no budget"),
    ]
    assert [each.job_id for each in queue_status.queue_of(lab.cluster)] == [ahead.pk, behind.pk]
