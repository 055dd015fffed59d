"""The lab's time, in the whole seconds that the ledger counts. A live replay makes it run fast."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta

from django.conf import settings
from django.utils import timezone

_stopped: ContextVar[datetime | None] = ContextVar("stopped", default=None)


def now() -> datetime:
    origin: float = settings.CLOCK_ORIGIN
    return _stopped.get() or moment(int(origin + (time.time() - origin) * settings.CLOCK_SPEED))


def real(seconds: float) -> timedelta:
    """The lab's time that passes in so many real seconds; for time-outs, which no replay shortens."""
    return timedelta(seconds=seconds * settings.CLOCK_SPEED)


def moment(epoch_s: int) -> datetime:
    return datetime.fromtimestamp(epoch_s, UTC)


def epoch_s(when: datetime) -> int:
    return int(when.timestamp())


def seconds_between(start: datetime, end: datetime) -> int:
    return epoch_s(end) - epoch_s(start)


def start_of_day(day: date) -> datetime:
    """The midnight at which a day begins in the lab's time zone."""
    return datetime(day.year, day.month, day.day, tzinfo=timezone.get_current_timezone()).astimezone(UTC)


def start_of_day_at(when: datetime) -> datetime:
    return start_of_day(timezone.localdate(when))


@contextmanager
def stopped_at(when: datetime) -> Iterator[None]:
    """Act as of another moment, to write the demo's history."""
    token = _stopped.set(when)
    try:
        yield
    finally:
        _stopped.reset(token)
