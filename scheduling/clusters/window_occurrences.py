"""When a window is open. It keeps its local hours, so an occurrence across a clock change is shorter or longer."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from dateutil import rrule
from django.db.models import Q

from budgets import clock
from budgets.errors import Refusal
from scheduling.models import Cluster, Window

_DAY = "(?:MO|TU|WE|TH|FR|SA|SU)"
_RULE_PART = re.compile(
    rf"FREQ=(?:DAILY|WEEKLY)|INTERVAL=[1-9]\d?|COUNT=[1-9]\d{{0,3}}|UNTIL=\d{{8}}(?:T\d{{6}}Z)?"
    rf"|BYDAY={_DAY}(?:,{_DAY})*|WKST={_DAY}"
)


def rule_of(window: Window) -> rrule.rrule | rrule.rruleset:
    zone = ZoneInfo(window.time_zone)
    parts = (window.recurrence or "FREQ=DAILY;COUNT=1").upper().removeprefix("RRULE:").rstrip(";").split(";")
    names = [part.partition("=")[0] for part in parts]
    # Every seventh day may never fall on the named weekday, and the search for one would take seconds.
    never_ends = "FREQ=DAILY" in parts and {"INTERVAL", "BYDAY"} <= set(names)
    try:
        if never_ends or "FREQ" not in names or {"COUNT", "UNTIL"} <= set(names):
            raise ValueError
        if len(set(names)) < len(names) or not all(map(_RULE_PART.fullmatch, parts)):
            raise ValueError
        parts = [_until_end_of_day(part, zone) if re.fullmatch(r"UNTIL=\d{8}", part) else part for part in parts]
        return rrule.rrulestr(";".join(parts), dtstart=window.starts_at.astimezone(zone))
    except (ValueError, OverflowError):
        raise Refusal(
            "A recurrence is like FREQ=DAILY or FREQ=WEEKLY;BYDAY=MO,TU, with an optional INTERVAL, "
            "and COUNT or UNTIL. A daily one takes INTERVAL or BYDAY, not both.",
            field="recurrence",
        ) from None


def occurrences(window: Window, start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
    """The window's occurrences that overlap [start, end)."""
    zone = ZoneInfo(window.time_zone)
    # Within one zone, Python subtracts and adds wall-clock time.
    wall_length = window.ends_at.astimezone(zone) - window.starts_at.astimezone(zone)
    for local in rule_of(window).between(start - abs(wall_length) - timedelta(days=1), end):
        opens, closes = local.astimezone(UTC), (local + wall_length).astimezone(UTC)
        if not window.recurrence:
            opens, closes = window.starts_at, window.ends_at
        opens, closes = max(opens, window.valid_from), min(closes, window.cancelled_at or closes)
        if max(opens, start) < min(closes, end) and local.date().isoformat() not in window.exceptions:
            yield opens, closes


def windows_of(cluster: Cluster, start: datetime, end: datetime) -> list[Window]:
    """The windows that may be open in a span."""
    windows = Window.objects.filter(Q(ends_at__gt=start) | ~Q(recurrence=""), cluster=cluster.pk, starts_at__lt=end)
    windows = windows.filter(Q(cancelled_at=None) | Q(cancelled_at__gt=start))
    return list(windows.prefetch_related("owner").order_by("pk"))


def windows_during(cluster: Cluster, start: datetime, end: datetime) -> Iterator[tuple[Window, datetime, datetime]]:
    for window in windows_of(cluster, start, end):
        for opens, closes in occurrences(window, start, end):
            yield window, opens, closes


def gpu_seconds_in(window: Window, start: datetime, end: datetime) -> int:
    spans = occurrences(window, start, end)
    return window.gpus * sum(clock.seconds_between(max(opens, start), min(closes, end)) for opens, closes in spans)


def _until_end_of_day(part: str, zone: ZoneInfo) -> str:
    last_second = datetime.strptime(f"{part}235959", "UNTIL=%Y%m%d%H%M%S").replace(tzinfo=zone)
    return f"UNTIL={last_second.astimezone(UTC):%Y%m%dT%H%M%SZ}"
