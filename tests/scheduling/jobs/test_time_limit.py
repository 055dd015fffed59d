from datetime import timedelta

import pytest

from budgets.errors import Refusal
from scheduling.jobs import renew_and_upgrade, submission
from scheduling.jobs.spec import JobRequest
from scheduling.jobs.timeline import JobHistory
from tests.lab import HOUR, START


def test_a_job_gets_notice_before_its_limit_over_all_attempts_and_costs_what_the_preview_said(lab):
    quote = submission.quote(actor=lab.leader, request=JobRequest("language/evals", replicas=2, time_limit_s=3 * HOUR))
    assert "stopped after 3 h over all its attempts, so it costs at most 6 GPU-h" in quote.summary
    job = lab.run(replicas=2, time_limit_s=3 * HOUR)
    lab.wait(hours=2, minutes=30)
    lab.report(job, "ended", interrupted=True)
    lab.wait(hours=1)
    lab.cycle()
    assert lab.report(job, "started").protection_s == HOUR // 2
    lab.wait(minutes=24, seconds=59)
    assert lab.cycle() == []
    lab.wait(seconds=1)
    [notice] = lab.cycle()
    assert (notice.reason_code, notice.attempt.leave_by) == ("limit", START + timedelta(hours=4))
    lab.wait(minutes=5)
    assert lab.report(job, "failed", interrupted=True).outcome == "expired"
    assert (job.state, job.end_reason) == ("stopped", "It reached its time limit.")
    assert JobHistory(job, with_messages=False).cost_gpu_seconds == quote.most_gpu_seconds
    assert lab.inbox(lab.leader)[-1] == f"Job {job.pk} must leave within 5 min"


@pytest.mark.parametrize(("end", "state"), [({"kind": "failed"}, "failed"), ({"interrupted": True}, "stopped")])
def test_a_job_is_not_run_again_for_the_last_minutes_of_its_limit(lab, end, state):
    job = lab.run(time_limit_s=2 * HOUR)
    lab.wait(minutes=56)
    lab.wait(hours=1)
    lab.report(job, **{"kind": "ended", **end})
    assert (job.state, job.end_reason.endswith("time limit is left to run it again.")) == (state, True)


def test_a_job_that_ends_in_time_needs_no_room_for_a_notice_before_a_window(lab):
    lab.open_window(1, 5, lab.operator, kind="maintenance", owner=None, gpus=0)
    lab.submit(min_runtime_s=HOUR)
    limited = lab.submit(time_limit_s=HOUR)
    assert [decision.attempt.job for decision in lab.cycle()] == [limited]


def test_a_free_job_keeps_its_limit_when_it_is_upgraded(lab):
    job = lab.run(job_class="free", time_limit_s=2 * HOUR)
    lab.wait(minutes=90)
    lab.cycle()
    renew_and_upgrade.upgrade(actor=lab.leader, job=job, min_runtime_s=HOUR)
    lab.wait(minutes=26)
    [notice] = lab.cycle()
    assert notice.attempt.leave_by == notice.attempt.protected_until == START + timedelta(hours=2)


def test_a_limit_shortens_the_default_protection_and_is_refused_below_one_that_was_asked_for(lab):
    assert lab.submit(time_limit_s=600).min_runtime_s == 600
    for details, cause in [
        ({"min_runtime_s": 601}, "limit of 10 min is shorter than its minimum runtime of 10 min 1 s"),
        ({"job_class": "debug"}, "ends with its minimum runtime"),
        ({"time_limit_s": 0}, "Time limit must lie between 1 s and"),
    ]:
        with pytest.raises(Refusal, match=cause):
            lab.submit(**{"time_limit_s": 600, **details})
