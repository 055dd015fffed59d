"""The records that a process keeps are always those that it would read afresh."""

import time
from datetime import timedelta
from random import Random

from django.db import models, transaction
from django.utils import timezone

from scheduling.cycle import job_cache, snapshot
from scheduling.jobs import actions, edits
from scheduling.models import Job


def kept_and_fresh(cluster):
    kept = snapshot.load(cluster).snapshot.queued
    remembered = job_cache._queues.pop(cluster.identity)
    fresh = snapshot.load(cluster).snapshot.queued
    job_cache._queues[cluster.identity] = remembered
    return [sorted(each, key=lambda job: job.id) for each in (kept, fresh)]


def test_every_kind_of_change_reaches_the_kept_queue_and_one_that_is_rolled_back_leaves_it(lab):
    other, chance = lab.add_cluster("b200", nodes=1), Random(0)

    def act(action, **details):
        return lambda job: actions.act_on_many(
            actor=lab.leader, action=actions.Action(action), job_ids=[job.pk], **details
        )

    changes = [
        *map(act, ("hold", "release", "cancel")),
        act("priority", priority=7),
        lambda job: edits.change(actor=lab.leader, job=job, min_runtime_s=job.min_runtime_s - 1),
        lambda job: edits.change(actor=lab.leader, job=job, clusters=["b200"]),
        lambda job: edits.reorder(actor=lab.leader, project=job.project, job_ids=[job.pk]),
        lambda job: actions.cancel(actor=lab.leader, job=job),
        lambda job: lab.cycle(other),
    ]
    for step, change in enumerate(changes * 4):
        lab.submit(gpus=4, clusters=["h100", "b200"][: 1 + step % 2])
        with transaction.atomic():
            change(chance.choice(Job.objects.filter(state__in=["queued", "held"]).order_by("pk")))
            snapshot.load(other)
            transaction.set_rollback(step % 4 == 3)
        kept, fresh = kept_and_fresh(other)
        assert kept == fresh
    assert kept


def test_a_change_whose_commit_took_very_long_is_seen_within_a_minute(lab, monkeypatch):
    job, long_ago = lab.submit(), timezone.now() - timedelta(days=3650)
    behind_its_back = models.QuerySet(Job).filter(pk=job.pk)
    behind_its_back.update(changed_at=long_ago)
    snapshot.load(lab.cluster)
    behind_its_back.update(priority=5)
    assert [each.priority for each in snapshot.load(lab.cluster).snapshot.queued] == [0]
    later_s = time.monotonic() + job_cache.REREAD_EVERY_S
    monkeypatch.setattr(time, "monotonic", lambda: later_s)
    assert [each.priority for each in snapshot.load(lab.cluster).snapshot.queued] == [5]
