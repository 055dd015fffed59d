"""Asking a worker to run a cluster's cycle. A trigger may be lost or repeated: the database is the only truth."""

from collections.abc import Iterable
from datetime import timedelta

from celery import current_app
from django.db import connection, transaction
from django.utils import timezone

from scheduling.models import Nudge

PRESUMED_LOST_AFTER = timedelta(seconds=2)
# Plain SQL, because every submission runs it.
_CLAIM = "UPDATE scheduling_nudge SET sent_at = %s WHERE cluster_id = %s AND (sent_at IS NULL OR sent_at < %s)"


def nudge(cluster_ids: Iterable[int]) -> None:
    wanted = sorted(set(cluster_ids))

    def send_all() -> None:
        for cluster_id in wanted:
            _send(cluster_id)

    # Robust: a broker that is down must not fail a request that has been committed.
    transaction.on_commit(send_all, robust=True)


def acknowledge(cluster_id: int) -> None:
    """Called before a cycle loads its state, so that any later event sends a new trigger."""
    Nudge.objects.filter(cluster_id=cluster_id).update(sent_at=None)


def _send(cluster_id: int) -> None:
    now = timezone.now()
    adapt = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.execute(_CLAIM, [adapt(now), cluster_id, adapt(now - PRESUMED_LOST_AFTER)])
        is_claimed = cursor.rowcount
    if is_claimed:
        current_app.send_task("scheduling.tasks.cycle", args=[cluster_id], retry=False)
