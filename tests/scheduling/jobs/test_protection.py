from datetime import timedelta

import pytest

from budgets.errors import Conflict, Refusal
from scheduling.jobs import renew_and_upgrade
from tests.lab import HOUR, START


@pytest.fixture
def lab(lab):
    lab.set_hours({lab.pretraining: 1000, lab.detection: 30_000})
    return lab


def test_a_session_is_renewed_while_nobody_has_a_better_claim(lab):
    session = lab.run(job_class="session", gpus=8)
    lab.wait(minutes=50)
    lab.cycle()
    renew_and_upgrade.renew(actor=lab.leader, job=session)
    assert session.attempts.get().protected_until == START + timedelta(minutes=110)


def test_a_session_is_not_renewed_if_its_project_would_not_win_the_gpus_again(lab):
    session = lab.run(job_class="session", gpus=8)
    lab.run(lab.detection, gpus=8, min_runtime_s=8 * HOUR)
    lab.wait(minutes=50)
    lab.submit(lab.detection, gpus=8)
    lab.cycle()
    with pytest.raises(Conflict):
        renew_and_upgrade.renew(actor=lab.leader, job=session)


def test_a_session_is_renewed_within_the_contract_and_a_batch_job_not_at_all(lab):
    with pytest.raises(Refusal, match="at most 4 h"):
        renew_and_upgrade.renew(actor=lab.leader, job=lab.run(job_class="session"), protection_s=5 * HOUR)
    with pytest.raises(Refusal, match="Only a session"):
        renew_and_upgrade.renew(actor=lab.leader, job=lab.run())


def test_a_free_job_is_upgraded_in_place_and_charged_only_from_then(lab):
    job = lab.run(gpus=2, min_runtime_s=0)
    lab.wait(hours=3)
    lab.cycle()
    renew_and_upgrade.upgrade(actor=lab.leader, job=job, min_runtime_s=HOUR)
    lab.wait(minutes=30)
    attempt = lab.report(job, "ended")
    assert (attempt.number, job.job_class, lab.pace(lab.pretraining).used_gpu_seconds) == (1, "batch", HOUR)


def test_parking_a_free_job_does_not_jump_the_queue(lab):
    lab.run(gpus=8, min_runtime_s=HOUR)
    parked = lab.run(gpus=8, min_runtime_s=0)
    lab.submit(lab.detection, gpus=8)
    with pytest.raises(Conflict):
        renew_and_upgrade.upgrade(actor=lab.leader, job=parked, min_runtime_s=8 * HOUR)
    parked.refresh_from_db()
    assert parked.job_class == "free"
