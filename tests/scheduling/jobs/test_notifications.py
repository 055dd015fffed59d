from notifications.messages import preferences_of
from scheduling.jobs import notifications, renew_and_upgrade
from scheduling.models import Job
from tests.lab import HOUR


def test_an_owner_hears_once_of_a_start_that_was_waited_for_and_not_of_one_at_once(lab):
    blocker = lab.run(actor=lab.researcher, replicas=2, gpus=8)
    first = lab.submit(actor=lab.researcher, copies=3, name="sweep")
    lab.wait(minutes=5)
    lab.report(blocker, "ended")
    lab.cycle()
    for job in Job.objects.filter(array=first.pk).order_by("pk"):
        lab.report(job, "started")
    assert lab.inbox(lab.researcher) == [f"Job {first.pk} (sweep) has started on h100"]


def test_an_owner_hears_who_gains_from_a_preemption_and_by_mail_only_if_the_job_is_lost(lab):
    resumes, ends = (lab.run(actor=lab.researcher, gpus=8, min_runtime_s=0, resumable=each) for each in (True, False))
    preemptor = lab.submit(lab.detection, replicas=2, gpus=8)
    lab.cycle()
    told = {each.event.path: each.event for each in lab.researcher.notifications.all()}
    resumed, ended = (told[f"/jobs/{job.pk}/"] for job in (resumes, ends))
    assert (resumed.title, f"job {preemptor.pk}" in resumed.text) == (f"Job {resumes.pk} must leave within 30 s", True)
    by_mail = {each.topic: each.by_email for each in preferences_of(lab.researcher)}
    assert (by_mail[resumed.topic], by_mail[ended.topic]) == (False, True)


def test_an_owner_hears_of_a_failure_only_when_no_retry_is_left(lab):
    job = lab.run(actor=lab.researcher, retries=1)
    lab.report(job, "failed", exit_code=3)
    assert lab.inbox(lab.researcher) == []
    lab.wait(seconds=20)
    lab.cycle()
    lab.report(job, "started")
    lab.report(job, "failed", exit_code=3)
    assert lab.inbox(lab.researcher) == [f"Job {job.pk} has failed"]


def test_a_session_is_warned_once_while_it_can_still_be_renewed_and_again_after_a_renewal(lab):
    job = lab.run(actor=lab.researcher, job_class="session", min_runtime_s=HOUR)

    def told_after(minutes):
        lab.wait(minutes=minutes)
        assert lab.cycle() == []
        notifications.warn_of_ending_sessions()
        return lab.inbox(lab.researcher)

    assert told_after(39) == []
    assert told_after(1) == told_after(5) == [f"Job {job.pk} ends in 20 min"]
    renew_and_upgrade.renew(actor=lab.researcher, job=job)
    assert (len(told_after(1)), len(told_after(40))) == (1, 2)
