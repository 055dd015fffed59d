"""Heartbeats of workers and beat. Each queue gets a task every ten seconds, so a silent worker is unhealthy."""

import socket
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from celery import Task, signals
from django.db import DatabaseError, close_old_connections
from django.db.models import Max
from django.utils import timezone

from portal.monitoring.models import ServiceHeartbeat
from portal.runtime.services import ServiceName

BACKUP = "backup"
EVERY_S = 15
SILENT_AFTER = {
    ServiceName.SCHEDULING: timedelta(minutes=2),
    ServiceName.BACKGROUND: timedelta(minutes=5),
    ServiceName.SLOW: timedelta(hours=1),
    ServiceName.BEAT: timedelta(minutes=2),
}
_due_s: dict[str, float] = {}


def record(name: str, host: str = "") -> None:
    heartbeat = ServiceHeartbeat(name=name, host=host, at=timezone.now())
    ServiceHeartbeat.objects.bulk_create(
        [heartbeat], update_conflicts=True, unique_fields=["name", "host"], update_fields=["at"]
    )


def latest() -> dict[str, datetime]:
    """The time of each service's last heartbeat, on any host."""
    return dict(ServiceHeartbeat.objects.values_list("name").annotate(Max("at")))


def is_working_here(service: ServiceName) -> bool:
    since = timezone.now() - SILENT_AFTER[service]
    return ServiceHeartbeat.objects.filter(name=service, host=socket.gethostname(), at__gt=since).exists()


@signals.worker_init.connect
def _watch_worker(**_: Any) -> None:
    signals.task_prerun.connect(_took_task)


@signals.beat_init.connect
def _watch_beat(**_: Any) -> None:
    signals.after_task_publish.connect(_sent_task)


def _took_task(task: "Task[Any, Any]", **_: Any) -> None:
    if queue := (task.request.delivery_info or {}).get("routing_key"):
        _record_if_due(queue)


def _sent_task(**_: Any) -> None:
    _record_if_due(ServiceName.BEAT)


def _record_if_due(name: str) -> None:
    if time.monotonic() >= _due_s.get(name, 0):
        _due_s[name] = time.monotonic() + EVERY_S
        # The tasks themselves report a database outage.
        with suppress(DatabaseError):
            close_old_connections()
            record(name, socket.gethostname())
