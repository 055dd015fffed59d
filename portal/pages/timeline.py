"""What has happened to a job, in order and in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from budgets import clock
from budgets.units import format_duration, format_gpu_hours
from portal.pages.tones import tone_of
from scheduling.models import Attempt, Decision, Job

NAMED_NODES = 4


@dataclass(frozen=True)
class Event:
    at: datetime
    title: str
    tone: str = "neutral"
    text: str = ""
    for_job: int | None = None


def timeline(job: Job, attempts: Sequence[Attempt], *, with_messages: bool) -> list[Event]:
    events = [Event(job.submitted_at, f"Submitted by {job.owner}", "info")]
    for attempt in attempts:
        events += _of_attempt(attempt, with_messages)
        if attempt.ended_at and (attempt != attempts[-1] or job.queued_at):
            events.append(Event(attempt.ended_at, "Queued again", "info"))
    events += [
        Event(note.at, note.code.replace("_", " ").replace("-", " ").capitalize(), text=note.text)
        for note in job.notes.all()
    ]
    if job.ended_at and job.end_reason:
        events.append(Event(job.ended_at, job.end_reason.removesuffix("."), tone_of(job.state)))
    return sorted(events, key=lambda event: event.at)


def _of_attempt(attempt: Attempt, with_messages: bool) -> Iterator[Event]:
    start, *later = attempt.decisions.all()
    waited = format_duration(max(0, clock.seconds_between(attempt.queued_at, attempt.placed_at)))
    yield Event(start.at, f"Placed on {attempt.cluster} after {waited}", "info", start.reason)
    if attempt.started_at:
        protection = f"Protected for {format_duration(attempt.protection_s)}."
        is_charged = attempt.charged_from == attempt.started_at
        text = protection if is_charged else "Free of charge, and unprotected."
        yield Event(attempt.started_at, f"Started on {_names(attempt.nodes)}", "good", text)
    if attempt.checkpointed_at:
        yield Event(attempt.checkpointed_at, "Last checkpoint")
    for decision in later:
        is_notice = decision.kind == Decision.Kind.NOTICE
        title = f"Given {format_duration(attempt.notice_s)} notice" if is_notice else "Told to stop at once"
        yield Event(decision.at, title, "warn", decision.reason, decision.for_job_id)
    if attempt.ended_at:
        words = [attempt.message] if with_messages and attempt.message else []
        if attempt.exit_code:
            words.append(f"Exit code {attempt.exit_code}.")
        if attempt.charged_gpu_seconds:
            words.append(f"Charged {format_gpu_hours(attempt.charged_gpu_seconds)}.")
        if attempt.refunded_gpu_seconds:
            words.append(f"Refunded {format_gpu_hours(attempt.refunded_gpu_seconds)} for the node’s fault.")
        ran_s = clock.seconds_between(attempt.started_at, attempt.ended_at) if attempt.started_at else 0
        title = attempt.get_outcome_display() + (f" after {format_duration(ran_s)}" if attempt.started_at else "")
        yield Event(attempt.ended_at, title, tone_of(attempt.outcome), " ".join(words))


def _names(nodes: Sequence[str]) -> str:
    names = sorted(set(nodes))
    more = f" and {len(names) - NAMED_NODES} more" if len(names) > NAMED_NODES else ""
    return ", ".join(names[:NAMED_NODES]) + more
