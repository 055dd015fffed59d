import pytest
from celery import current_app

from scheduling import tasks


@pytest.fixture
def sent(monkeypatch, django_capture_on_commit_callbacks):
    """Runs something, and returns the clusters that had a cycle triggered once it had committed."""

    def run(action):
        clusters = []
        monkeypatch.setattr(current_app, "send_task", lambda _, args, **__: clusters.extend(args))
        with django_capture_on_commit_callbacks(execute=True):
            action()
        return clusters

    return run


def test_nudges_coalesce_until_a_worker_has_picked_one_up(lab, sent):
    assert sent(lambda: [lab.submit() for _ in range(5)]) == [lab.cluster.pk]
    tasks.cycle(lab.cluster.pk)
    assert sent(lab.submit) == [lab.cluster.pk]


def test_a_lost_nudge_is_made_up_for_by_the_timer(lab, sent):
    lab.cycle()
    sent(lab.submit)
    lab.wait(seconds=5)
    assert sent(tasks.tick) == []
    lab.wait(seconds=5)
    assert sent(tasks.tick) == [lab.cluster.pk]


def test_a_broker_that_is_down_does_not_fail_a_submission(lab, monkeypatch, django_capture_on_commit_callbacks):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(current_app, "send_task", refuse)
    with django_capture_on_commit_callbacks(execute=True):
        job = lab.submit()
    assert [decision.attempt.job for decision in lab.cycle()] == [job]
