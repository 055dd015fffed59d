"""Asking a worker to run a cluster's cycle. A trigger may be lost or repeated: the database is the only truth."""

from collections.abc import Iterable
from datetime import timedelta

from celery import current_app
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from scheduling.models import CycleTrigger

PRESUMED_LOST_AFTER = timedelta(seconds=2)


def trigger_cycle(cluster_ids: Iterable[int]) -> None:
    wanted = sorted(set(cluster_ids))

    def send_all() -> None:
        for cluster_id in wanted:
            _send(cluster_id)

    # Robust: a broker that is down must not fail a request that has been committed.
    transaction.on_commit(send_all, robust=True)


def acknowledge(cluster_id: int) -> None:
    """Called before a cycle loads its state, so that any later event sends a new trigger."""
    CycleTrigger.objects.filter(cluster_id=cluster_id).update(sent_at=None)


def _send(cluster_id: int) -> None:
    now = timezone.now()
    is_unsent = Q(sent_at=None) | Q(sent_at__lt=now - PRESUMED_LOST_AFTER)
    if CycleTrigger.objects.filter(is_unsent, cluster_id=cluster_id).update(sent_at=now):
        current_app.send_task("scheduling.tasks.cycle", args=[cluster_id], retry=False)
