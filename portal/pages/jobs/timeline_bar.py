"""A job's life as one bar: when it waited, was protected, ran on unprotected and was leaving."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from budgets import clock
from budgets.units import format_duration
from portal.pages.common import bars
from portal.pages.common.tones import tone_of
from scheduling.jobs.timeline import JobHistory
from scheduling.models import Attempt


@dataclass(frozen=True)
class TimelineBar:
    segments: list[bars.Segment]
    checkpoints: list[str]
    """Where along the bar each lies."""
    totals: list[bars.Part]
    ends_at: datetime


def timeline_bar(history: JobHistory) -> TimelineBar | None:
    start, end = history.job.submitted_at, history.job.ended_at or clock.now()
    edges = [(start, "waiting"), *(edge for attempt in history.attempts for edge in _edges(attempt))]
    spans, totals, reached = [], Counter[str](), start
    for (_, state), until in zip(edges, [*(at for at, _ in edges[1:]), end], strict=True):
        if (seconds := clock.seconds_between(reached, min(until, end))) > 0:
            spans.append(_part(state, seconds))
            totals[state] += seconds
            reached = min(until, end)
    if not (history.attempts and spans):
        return None
    saved = [each - clock.epoch_s(start) for attempt in history.attempts for each in attempt.checkpoints]
    checkpoints = [bars.share(min(each, totals.total()), totals.total()) for each in saved]
    return TimelineBar(bars.stacked(spans), checkpoints, [_part(*each) for each in totals.items()], end)


def _edges(attempt: Attempt) -> Iterator[tuple[datetime, str]]:
    """Each moment at which it entered another state."""
    told_at = attempt.noticed_at or attempt.killed_at
    last = told_at or attempt.ended_at or clock.now()
    if attempt.started_at:
        yield attempt.started_at, "free class"
        if attempt.charged_from and attempt.protected_until:
            yield attempt.charged_from, "protected"
            yield min(attempt.protected_until, last), "preemptible"
        if told_at:
            yield told_at, "leaving"
    if attempt.ended_at:
        yield attempt.ended_at, "waiting"


def _part(state: str, seconds: int) -> bars.Part:
    return bars.Part(state.capitalize(), tone_of(state), seconds, format_duration(seconds))
