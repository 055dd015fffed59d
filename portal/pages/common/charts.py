"""Line charts over time. Positions are percentages of the plot, so that it stretches and its text does not."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from django.utils import dateformat, timezone

_TICK_STEPS_H = (1, 2, 3, 6, 12, 24, 48, 96, 7 * 24, 14 * 24, 28 * 24)
_MOST_TICKS = 7
_TIP_WIDTH, _TIP_LINE, _TIP_PADDING = 200, 17, 10


@dataclass(frozen=True)
class Series:
    label: str
    tone: str
    values: Sequence[float | None]
    """One for each moment; None where the line has ended."""
    is_guide: bool = False
    """A dashed line to compare with, rather than a filled measurement."""
    lows: Sequence[float | None] = ()
    """With these it is a band, from them up to its values."""


@dataclass(frozen=True)
class Tick:
    position: float
    label: str
    is_minor: bool = False
    """A narrow chart leaves it out."""


@dataclass(frozen=True)
class PlottedSeries:
    series: Series
    points: str
    area: str


class TooltipLine(NamedTuple):
    """A tuple of texts, since a chart has hundreds and a template unpacks those several times as fast."""

    label: str
    tone: str
    text: str
    y: str
    """Of its dot on the line, or empty if it has none."""
    tip_y: str


class Tooltip(NamedTuple):
    """What is shown while the pointer is nearest to one moment."""

    when: str
    x: str
    left: str
    width: str
    tip_x: str
    lines: list[TooltipLine]


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    lines: list[PlottedSeries]
    levels: list[Tick]
    moments: list[Tick]
    tooltips: list[Tooltip]
    tip_height: int
    tip_width: int = _TIP_WIDTH


def line_chart(title: str, unit: str, moments: Sequence[datetime], series: Sequence[Series]) -> Chart | None:
    """None if there are too few moments to draw a line through."""
    if len(moments) < 2:
        return None
    first, last = moments[0], moments[-1]
    levels = _levels(max((value or 0 for each in series for value in each.values), default=0))
    xs = [round(100 * ((moment - first) / (last - first)), 2) for moment in moments]

    def height(value: float) -> float:
        return round(100 - 100 * value / levels[-1], 2)

    def points(values: Sequence[float | None]) -> list[str]:
        return [f"{x},{height(value)}" for x, value in zip(xs, values, strict=False) if value is not None]

    def tooltip_line(each: Series, index: int, tip_y: int) -> TooltipLine:
        if (value := each.values[index]) is None:
            text, y = "–", ""
        elif each.lows:
            text, y = f"{_figure(each.lows[index] or 0)}–{_figure(value)}", ""
        else:
            text, y = f"{_figure(value)} {unit}", f"{height(value)}%"
        return TooltipLine(each.label, each.tone, text, y, str(tip_y))

    def tooltip(index: int, left: float, right: float) -> Tooltip:
        lines = [tooltip_line(each, index, _TIP_LINE * row) for row, each in enumerate(series, start=2)]
        when, tip_x = f"{moments[index].astimezone(zone):%a %-d %b %H:%M}", -round(_TIP_WIDTH * xs[index] / 100)
        return Tooltip(when, f"{xs[index]}%", f"{left}%", f"{right - left:.2f}%", str(tip_x), lines)

    zone = timezone.get_default_timezone()
    edges = [0, *(round((one + other) / 2, 2) for one, other in pairwise(xs)), 100]
    return Chart(
        title=title,
        unit=unit,
        lines=[_line(each, points(each.values), points(each.lows)) for each in series],
        levels=[Tick(height(level), _short(level)) for level in levels],
        moments=list(_time_ticks(first, last)),
        tooltips=[tooltip(index, left, right) for index, (left, right) in enumerate(pairwise(edges))],
        tip_height=_TIP_LINE * (len(series) + 1) + _TIP_PADDING,
    )


def _line(series: Series, points: list[str], lows: list[str]) -> PlottedSeries:
    floor = lows or [f"{point.split(',')[0]},100" for point in points[:1] + points[-1:]]
    return PlottedSeries(series, "" if lows else " ".join(points), " ".join(points + floor[::-1]))


def _levels(highest: float) -> list[float]:
    """Round values from zero to just above the highest."""
    highest = highest if highest > 0 else 1
    power = 10 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor * 5 >= highest)
    return [step * count for count in range(math.ceil(highest / step) + 1)]


def _time_ticks(first: datetime, last: datetime) -> Iterator[Tick]:
    span_h = (last - first) / timedelta(hours=1)
    step_h = next((step for step in _TICK_STEPS_H if span_h / step <= _MOST_TICKS), _TICK_STEPS_H[-1])
    tick = timezone.localtime(first).replace(hour=0, minute=0, second=0, microsecond=0)
    is_minor = False
    while tick <= last:
        if tick >= first:
            label = dateformat.format(tick, "H:i" if tick.hour else "j M")
            yield Tick(round(100 * ((tick - first) / (last - first)), 2), label, is_minor)
        tick, is_minor = tick + timedelta(hours=step_h), not is_minor


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _short(value: float) -> str:
    for size, suffix in ((10**6, "M"), (1000, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
