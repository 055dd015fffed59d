"""The markup of a chart's readings. There are hundreds of values, and a template takes ten times as long."""

from collections.abc import Iterator

from django.utils import timezone
from django.utils.html import escape
from django.utils.safestring import SafeString

from portal.pages.common.charts import Chart, Reading


def tips(chart: Chart) -> str:
    """What each moment shows while the pointer is nearest to it."""
    return SafeString("".join(part for reading in chart.readings for part in _tip(chart, reading)))


def rows(chart: Chart) -> str:
    return SafeString("".join(map(_row, chart.readings)))


def _tip(chart: Chart, reading: Reading) -> Iterator[str]:
    x = f"{reading.x}%"
    yield f'<g class="reading"><rect x="{reading.left}%" width="{reading.width}%" height="100%"/>'
    yield f'<g><line x1="{x}" x2="{x}" y2="100%"/>'
    for value in reading.values:
        if value.y is not None:
            yield f'<circle class="tone-{value.series.tone}" cx="{x}" cy="{value.y}%" r="4"/>'
    yield f'<svg x="{x}" y="-36"><svg x="{reading.tip_x}" width="{chart.tip_width}" height="{chart.tip_height}">'
    yield '<rect class="tip" width="100%" height="100%" rx="6"/>'
    yield f'<text class="value" x="10" y="17">{_when(reading, "%a %-d %b %H:%M")}</text>'
    for value in reading.values:
        yield f'<text x="10" y="{value.tip_y}">{escape(value.series.label)}</text>'
        yield f'<text class="value" x="100%" dx="-10" y="{value.tip_y}" text-anchor="end">{escape(value.text)}</text>'
    yield "</svg></svg></g></g>"


def _row(reading: Reading) -> str:
    cells = "".join(f'<td class="number">{escape(value.text)}</td>' for value in reading.values)
    return f"<tr><td>{_when(reading, '%-d %b %H:%M')}</td>{cells}</tr>"


def _when(reading: Reading, pattern: str) -> str:
    return reading.at.astimezone(timezone.get_default_timezone()).strftime(pattern)
