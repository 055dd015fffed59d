import pytest

from budgets.errors import Forbidden, Refusal
from scheduling.cycle.queue_status import queue_of
from scheduling.jobs import edits
from tests.lab import HOUR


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
