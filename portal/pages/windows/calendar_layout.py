"""Where windows lie in a week's or a quarter's calendar."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from django.utils import timezone

from budgets.clock import start_of_day
from budgets.units import DAY_S
from portal.pages.common.bars import share
from scheduling.models import Window

LANE_HEIGHT = 26
_TONES = {"shared": "preemptible", "exclusive": "protected", "maintenance": "warn"}


def tone_of_window(window: Window) -> str:
    return "free" if window.kind == Window.Kind.SHARED and not window.owner_id else _TONES[window.kind]


@dataclass(frozen=True)
class DaySpan:
    """The part of a window's occurrence that lies on one day, placed by local time."""

    window: Window
    tone: str
    hours: str
    x: str
    width: str
    y: int


@dataclass
class CalendarDay:
    date: date
    is_today: bool
    pieces: list[DaySpan] = field(default_factory=list)
    lane_ends_s: list[int] = field(default_factory=list)

    @property
    def height(self) -> int:
        return LANE_HEIGHT * max(1, len(self.lane_ends_s))

    def add(self, window: Window, from_s: int, to_s: int) -> None:
        lane = next((index for index, end_s in enumerate(self.lane_ends_s) if end_s <= from_s), len(self.lane_ends_s))
        self.lane_ends_s[lane : lane + 1] = [to_s]
        hours = "all day" if (from_s, to_s) == (0, DAY_S) else f"{_clock(from_s)}–{_clock(to_s)}"
        place = share(from_s, DAY_S), share(max(to_s - from_s, 300), DAY_S), lane * LANE_HEIGHT
        self.pieces.append(DaySpan(window, tone_of_window(window), hours, *place))


def days_of(
    first: date, count: int, spans: Iterable[tuple[Window, datetime, datetime]], today: date
) -> list[CalendarDay]:
    days = {day: CalendarDay(day, day == today) for day in (first + timedelta(days=more) for more in range(count))}
    zone, start = timezone.get_current_timezone(), start_of_day(first)
    for window, opens, closes in sorted(spans, key=lambda span: (span[1], span[0].pk)):
        opens, closes = max(opens, start).astimezone(zone), closes.astimezone(zone)
        day, from_s = opens.date(), _seconds(opens)
        while day in days and (to_s := DAY_S if day < closes.date() else _seconds(closes) * (day == closes.date())):
            days[day].add(window, from_s, to_s)
            day, from_s = day + timedelta(days=1), 0
    return list(days.values())


def _seconds(moment: datetime) -> int:
    return moment.hour * 3600 + moment.minute * 60


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}"
