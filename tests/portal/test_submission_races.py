"""A submission that is under way when its project or its owner goes: one of the two is refused."""

import threading

import pytest

from budgets import accounts
from budgets.errors import Forbidden
from governance import archiving
from portal.auth import offboarding
from scheduling.jobs import submission
from scheduling.models import Job
from tests.concurrency import at_once

REMOVALS = {
    "archiving": lambda lab: archiving.archive(actor=lab.admin, account=lab.pretraining),
    "removal": lambda lab: accounts.remove_account(actor=lab.admin, account=lab.pretraining),
    "deactivation": lambda lab: offboarding.deactivate(actor=lab.admin, user=lab.researcher),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_no_job_is_left_without_its_project_or_its_owner(lab_of_many, monkeypatch, removal):
    lab, checked, done, queue = lab_of_many, threading.Event(), threading.Event(), submission._queue

    def queue_late(*args):
        checked.set()
        done.wait(1)
        return queue(*args)

    def act():
        checked.wait()
        REMOVALS[removal](lab)
        done.set()

    monkeypatch.setattr(submission, "_queue", queue_late)
    at_once(lambda: lab.submit(actor=lab.researcher), act)
    job = Job.objects.get()
    assert job.state == "cancelled" or (job.owner.is_active and not job.project.is_archived)


def test_a_person_who_was_deactivated_after_their_request_came_in_submits_nothing(lab):
    offboarding.deactivate(actor=lab.admin, user=lab.researcher)
    with pytest.raises(Forbidden, match="deactivated"):
        lab.submit(actor=lab.researcher)


def test_a_job_that_is_replaced_twice_at_once_gets_one_successor(lab_of_many):
    lab = lab_of_many
    old = lab.submit()
    assert at_once(*[lambda: lab.submit(replaces=old.pk)] * 2) == 1
    assert [job.state for job in Job.objects.order_by("pk")] == ["cancelled", "queued"]
