"""Deleting what only grows, and what no figure depends on.

Jobs, attempts, the ledger, usage, capacity and the audit log stay for good. So do notices and kills: the scorecard
counts them again whenever a late report or an import reopens an hour.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from budgets import clock
from notifications.fault_isolation import set_aside_on_error
from notifications.models import Delivery, Event
from portal.models import IdempotencyRecord
from portal.monitoring import heartbeats
from portal.monitoring.models import ServiceHeartbeat
from scheduling.analytics.start_ranges import HISTORY_S
from scheduling.models import Attempt, Decision, Job, ObservedWait

BATCH = 1000
WEEK = timedelta(days=7)
# An event's key is what keeps an alert from being sent again all through its quarter.
SHORTEST_FOR_EVENTS = timedelta(days=110)
# SQLite does not queue writers. They poll for its lock, so it must be left free for a while.
SQLITE_PAUSE_S = 0.1


@dataclass(frozen=True)
class Expired:
    name: str
    rows: QuerySet[Any]
    blanks: Mapping[str, object] | None = None
    """If given, the rows are updated with these values instead of deleted."""


def expired() -> Iterator[Expired]:
    if settings.KEEP_DAYS:
        age = timedelta(days=settings.KEEP_DAYS)
        starts = Decision.objects.filter(kind=Decision.Kind.START, attempt__ended_at__lt=clock.now() - age)
        yield Expired("decisions", starts)
        events = Event.objects.filter(at__lt=clock.now() - max(age, SHORTEST_FOR_EVENTS))
        yield Expired("notifications", events.exclude(deliveries__state=Delivery.State.WAITING))
    if settings.KEEP_OUTPUT_DAYS:
        before = clock.now() - timedelta(days=settings.KEEP_OUTPUT_DAYS)
        ended = Attempt.objects.filter(job__ended_at__lt=before)
        blanks: dict[str, object] = {"log": "", "connect": "", "checkpoints": []}
        yield Expired("outputs", ended.exclude(Q(**blanks)), blanks)
        blanks = {"encrypted_environment": ""}
        yield Expired("environments", Job.objects.filter(ended_at__lt=before).exclude(Q(**blanks)), blanks)
    yield Expired("observed_waits", ObservedWait.objects.filter(ended_s__lt=clock.epoch_s(clock.now()) - HISTORY_S))
    now = timezone.now()
    yield Expired("idempotency_keys", IdempotencyRecord.objects.filter(created_at__lt=now - WEEK))
    yield Expired("sessions", Session.objects.filter(expire_date__lt=now))
    yield Expired("pulses", ServiceHeartbeat.objects.filter(at__lt=now - WEEK).exclude(name=heartbeats.BACKUP))


def count() -> dict[str, int]:
    return {each.name: each.rows.count() for each in expired()}


def prune() -> dict[str, int]:
    """Delete in short transactions, so that no cycle waits for it."""
    pruned = {}
    for each in expired():
        with set_aside_on_error(f"delete old {each.name.replace('_', ' ')}"):
            pruned[each.name] = sum(_prune(each))
    return pruned


def _prune(expired: Expired) -> Iterator[int]:
    ahead = everything = expired.rows.order_by("pk").values_list("pk", flat=True)
    while ids := list(ahead[:BATCH]):
        batch = expired.rows.model.objects.filter(pk__in=ids)
        if expired.blanks:
            batch.update(**expired.blanks)
        else:
            batch.delete()
        yield len(ids)
        ahead = everything.filter(pk__gt=ids[-1])
        if connection.vendor == "sqlite" and len(ids) == BATCH:
            time.sleep(SQLITE_PAUSE_S)
