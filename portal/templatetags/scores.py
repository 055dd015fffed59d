"""The scorecard's figures, any of which may be unknown."""

import math

from django import template

from budgets.units import HOUR_S, MINUTE_S

register = template.Library()


@register.filter
def fine_percent(ratio: float | None) -> str:
    """Only all of it reads as 100 %, and only none as 0 %."""
    if ratio is None:
        return "–"
    tenths = math.floor(ratio * 1000) if ratio > 0.999 else round(ratio * 1000)
    return ("< 0.1" if ratio and not tenths else f"{tenths / 10:g}") + "\N{NO-BREAK SPACE}%"


@register.filter
def short_duration(seconds: int | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 2 * MINUTE_S:
        return f"{seconds} s"
    return f"{seconds / MINUTE_S:.0f} min" if seconds < 2 * HOUR_S else f"{seconds / HOUR_S:,.1f} h"
