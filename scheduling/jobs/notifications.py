"""Notifying owners that their jobs have started, must leave, have failed or are running out of time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from django.db import transaction

from budgets import clock
from budgets.units import HOUR_S, MINUTE_S, format_duration
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.engine.jobs import warning_s
from scheduling.models import Attempt, Cluster, Decision, Job

SHORTEST_NOTIFIED_WAIT_S = MINUTE_S
"""A start is notified only after a wait of this length; before that, the owner is probably still watching."""
SESSION_WARNING_S = 15 * MINUTE_S
OLDEST_NOTIFIED = timedelta(minutes=10)


def notify_of_decisions(decisions: Sequence[Decision]) -> None:
    """Notify the owners of preempted jobs. `scheduling.clusters.idleness` tells of its own notices."""
    recent = [each for each in decisions if each.at > clock.now() - OLDEST_NOTIFIED]
    notices = [each for each in recent if each.kind == Decision.Kind.NOTICE]
    stops = [each for each in notices if _is_news(each)]
    withdrawals = [each for each in recent if each.kind == Decision.Kind.WITHDRAWAL]
    # Whoever was last told that a job may stay must hear of its next notice, however soon that comes.
    earlier = Decision.objects.filter(attempt__in=[each.attempt_id for each in stops], kind=Decision.Kind.WITHDRAWAL)
    withdrawn = Counter(earlier.values_list("attempt", flat=True))
    notify(None, [*(_preemption(each, withdrawn[each.attempt_id]) for each in stops), *map(_withdrawal, withdrawals)])


def _is_news(notice: Decision) -> bool:
    """Whoever debugs, or has a session, is at the keyboard and knows of its limit."""
    if notice.reason_code == "limit":
        return notice.attempt.job.time_limit_s is not None
    return bool(notice.for_job_id) or notice.reason_code != "idle"


def notify_of_attempts(started: Iterable[Attempt], failed: Iterable[Attempt]) -> None:
    notify(None, [*_starts(started), *map(_failure, failed)])


def notify_of_holds(jobs: Iterable[Job], why: str) -> None:
    hour = clock.epoch_s(clock.now()) // HOUR_S
    notify(None, (_message(job, Topic.ENDED, "is held", why, f"held:{job.array or job.pk}:{hour}") for job in jobs))


def notify_of_dropped(jobs: Sequence[Job]) -> None:
    """One message for each owner, which names the first of their jobs that can never run."""
    counts, firsts = Counter(job.owner_id for job in jobs), {job.owner_id: job.pk for job in reversed(jobs)}
    for job in Job.objects.filter(pk__in=firsts.values()).select_related("project"):
        news = f"and {more:,} more are cancelled" if (more := counts[job.owner_id] - 1) else "is cancelled"
        notify(None, [_message(job, Topic.ENDED, news, job.end_reason, f"dropped:{job.pk}")])


def warn_of_ending_sessions() -> None:
    """Warn before a session gets its notice, because after that it cannot be renewed."""
    now = clock.now()
    running = Attempt.objects.filter(is_scored=False, ended_at=None, leave_by=None, job__job_class=Job.Class.SESSION)
    soon = running.filter(protected_until__lte=now + timedelta(seconds=SESSION_WARNING_S + HOUR_S))
    for cluster in Cluster.objects.filter(pk__in=soon.values("cluster")):
        with transaction.atomic():
            cluster.lock()
            notify(None, _session_warnings(soon.filter(cluster=cluster).select_related("job__project").defer("log")))


def _starts(attempts: Iterable[Attempt]) -> Iterator[Message]:
    for attempt in attempts:
        job, waited_s = attempt.job, clock.seconds_between(attempt.queued_at, attempt.placed_at)
        if attempt.number == 1 and waited_s >= SHORTEST_NOTIFIED_WAIT_S:
            text = f"It waited {format_duration(waited_s)}." + " It is the first of its array." * bool(job.array)
            key = f"started:{job.array or job.pk}:{attempt.cluster_id}"
            yield _message(job, Topic.STARTED, f"has started on {attempt.cluster}", text, key)


def _preemption(decision: Decision, earlier_withdrawals: int) -> Message:
    attempt = decision.attempt
    job, leaves_s = attempt.job, clock.seconds_between(decision.at, attempt.leave_by or decision.at)
    news = f"must leave within {format_duration(leaves_s)}" if leaves_s else "has been stopped"
    if attempt.outcome == Attempt.Outcome.IDLE:
        topic, fate = Topic.ENDED, "Its last attempt stood idle too, so it will not run again."
    elif attempt.outcome == Attempt.Outcome.EXPIRED:
        topic, fate = Topic.ENDED, "It will not run again."
    elif job.resumable:
        topic, fate = Topic.PREEMPTED, "It goes back to the queue."
    else:
        topic, fate = Topic.ENDED, "It cannot resume, and will not run again."
    key = _hourly_key(f"stopped-{earlier_withdrawals}" if earlier_withdrawals else "stopped", attempt)
    return _message(job, topic, news, f"{decision.reason} {fate}", key)


def _withdrawal(decision: Decision) -> Message:
    attempt, job = decision.attempt, decision.attempt.job
    text = f"{decision.reason} If it leaves because of the signal that it was sent, it still counts as preempted."
    topic = Topic.PREEMPTED if job.resumable else Topic.ENDED
    return _message(job, topic, "may stay: its notice is withdrawn", text, _hourly_key("withdrawn", attempt))


def _failure(attempt: Attempt) -> Message:
    return _message(attempt.job, Topic.ENDED, "has failed", attempt.job.end_reason, _hourly_key("failed", attempt))


def _session_warnings(attempts: Iterable[Attempt]) -> Iterator[Message]:
    for attempt in attempts:
        assert attempt.protected_until
        left_s = clock.seconds_between(clock.now(), attempt.protected_until)
        renewable_s = left_s - warning_s(attempt.notice_s, attempt.protection_s)
        if 0 < renewable_s <= min(SESSION_WARNING_S, attempt.protection_s // 3):
            left, renewable = (format_duration(max(MINUTE_S, each - each % MINUTE_S)) for each in (left_s, renewable_s))
            text = f"Renew it within {renewable} to keep it: on its page, or with `tranche renew {attempt.job_id}`."
            key = f"session:{attempt.pk}:{clock.epoch_s(attempt.protected_until)}"
            yield _message(attempt.job, Topic.SESSION, f"ends in {left}", text, key)


def _hourly_key(kind: str, attempt: Attempt) -> str:
    """With this key, a job or an array causes at most one notification of a kind in an hour."""
    return f"{kind}:{attempt.job.array or attempt.job_id}:{attempt.cluster_id}:{clock.epoch_s(clock.now()) // HOUR_S}"


def _message(job: Job, topic: Topic, news: str, text: str, key: str) -> Message:
    title = f"Job {job.pk}{f' ({job.name[:60]})' if job.name else ''} {news}"
    return Message(topic, title, text, f"/jobs/{job.pk}/", [job.owner_id], [job.project], key)
