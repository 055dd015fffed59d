"""A window in a sentence."""

from datetime import datetime
from zoneinfo import ZoneInfo

from budgets.units import counted
from scheduling.models import Window

DAYS = {"MO": "Mon", "TU": "Tue", "WE": "Wed", "TH": "Thu", "FR": "Fri", "SA": "Sat", "SU": "Sun"}


def rule_parts(window: Window) -> dict[str, str]:
    parts = window.recurrence.upper().removeprefix("RRULE:").split(";")
    return {name: value for name, _, value in (part.partition("=") for part in parts if part)}


def purpose(window: Window) -> str:
    if window.kind == Window.Kind.MAINTENANCE:
        nodes = ", ".join(window.nodes[:3]) + (f" and {len(window.nodes) - 3} more" if len(window.nodes) > 3 else "")
        return f"Maintenance of {nodes or 'all nodes'}"
    return f"{counted(window.gpus, 'GPU')}, {window.kind}, for {window.owner or 'debugging'}"


def times(window: Window) -> str:
    zone = ZoneInfo(window.time_zone)
    start, end = window.starts_at.astimezone(zone), window.ends_at.astimezone(zone)
    if not (rule := rule_parts(window)):
        last_day = "" if start.date() == end.date() else f"{_day(end)} "
        return f"{_day(start)} {start:%H:%M} to {last_day}{end:%H:%M} {zone}"
    unit, interval = "day" if rule["FREQ"] == "DAILY" else "week", rule.get("INTERVAL", "1")
    days = [DAYS[day] for day in rule["BYDAY"].split(",")] if "BYDAY" in rule else [f"{start:%a}"] * (unit == "week")
    later = (end.date() - start.date()).days
    words = [
        f"every {unit}" if interval == "1" else f"every {interval} {unit}s",
        f" on {', '.join(days)}" if days else "",
        f", {start:%H:%M} to {end:%H:%M}",
        "" if not later else " the next day" if later == 1 else f" {later} days later",
        f" {zone}, from {_day(start)}",
        f" until {rule['UNTIL'][:4]}-{rule['UNTIL'][4:6]}-{rule['UNTIL'][6:8]}" if "UNTIL" in rule else "",
        f", {rule['COUNT']} times" if "COUNT" in rule else "",
        f", but not on {', '.join(window.exceptions[:5])}" if window.exceptions else "",
        f" and {len(window.exceptions) - 5} more days" if len(window.exceptions) > 5 else "",
    ]
    return "".join(words)


def in_words(window: Window) -> str:
    return f"{window}: {purpose(window)}, {times(window)}"


def _day(moment: datetime) -> str:
    return f"{moment:%a} {moment.day} {moment:%b %Y}"
