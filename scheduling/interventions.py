"""When an operator steps in: pausing a cluster, and stopping work in an emergency."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.db import transaction

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Conflict, Refusal
from budgets.models import User
from budgets.tree import Tree
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling import feed
from scheduling.clusters import drain_nodes, find_nodes
from scheduling.contracts import Contracts
from scheduling.engine import Reason
from scheduling.engine.reasons import counted
from scheduling.models import Attempt, Cluster, Job
from scheduling.nudges import nudge

NAMED_JOBS = 10
# An attempt that was ending for good anyway keeps its outcome, and so is not queued again.
_WOULD_GO_ON = ("", Attempt.Outcome.PREEMPTED)


@dataclass(frozen=True)
class Casualty:
    attempt: Attempt
    refund_gpu_seconds: int
    """If it ends now: its time since its last checkpoint, and at most one longest protection."""


@dataclass(frozen=True)
class Damage:
    """What an emergency stop does."""

    casualties: list[Casualty]

    @property
    def gpus(self) -> int:
        return sum(each.attempt.job.gpus for each in self.casualties)

    @property
    def refund_gpu_seconds(self) -> int:
        return sum(each.refund_gpu_seconds for each in self.casualties)

    @property
    def cannot_resume(self) -> int:
        return sum(not each.attempt.job.resumable for each in self.casualties)


@transaction.atomic
def set_pause(*, actor: User, cluster: Cluster, reason: str | None) -> Cluster:
    """Pause a cluster for a reason, or with None resume it. What runs there goes on, and nothing starts."""
    Access(actor).require_operator()
    cluster.lock()
    if reason is not None:
        _require_driven(cluster, reason)
    was, cluster.pause_reason = cluster.pause_reason, (reason or "").strip()
    if was != cluster.pause_reason:
        cluster.save(update_fields=["pause_reason"])
        if not was:
            cluster.halts.create()
        elif not cluster.pause_reason:
            cluster.halts.filter(ended_at=None).update(ended_at=clock.now())
        nudge([cluster.pk])
        audit.record(actor, "cluster.pause" if reason else "cluster.resume", cluster, reason=cluster.pause_reason)
        title = f"{actor} {'paused' if reason else 'resumed'} {cluster}"
        text = f"Nothing starts there for now: {cluster.pause_reason}" if reason else "Jobs start there again."
        people = set(cluster.among(Job.objects.filter(state__in=Job.LIVE)).values_list("owner", flat=True).distinct())
        tell(Tree.load(), [Message(Topic.FLEET, title, text, f"/clusters/{cluster}/", people)], but=actor)
    return cluster


def damage_of(cluster: Cluster, nodes: Collection[str]) -> Damage:
    """What an emergency stop of these nodes, or with none of the whole cluster, would do. A gang goes as a whole."""
    names, contracts, now = {node.name for node in find_nodes(cluster, nodes)}, Contracts(cluster), clock.now()
    live = cluster.attempts.filter(ended_at=None, killed_at=None).select_related("job__project", "job__owner")
    casualties = []
    for attempt in live.defer("log"):
        if not names or names.intersection(attempt.nodes):
            lost_s = 0
            if attempt.charged_from and attempt.outcome in _WOULD_GO_ON:
                lost_s = clock.seconds_between(
                    max(attempt.charged_from, attempt.checkpointed_at or attempt.charged_from), now
                )
                lost_s = min(max(0, lost_s), contracts.of(attempt.job.project_id).longest_protection_s)
            casualties.append(Casualty(attempt, attempt.job.gpus * lost_s))
    return Damage(sorted(casualties, key=lambda each: -each.refund_gpu_seconds))


@transaction.atomic
def stop_in_emergency(*, actor: User, cluster: Cluster, nodes: Collection[str], reason: str) -> Damage:
    """Kill what runs on some nodes and drain them, or with none kill all and pause the cluster.

    Protection does not hold. Each attempt is refunded when its launcher reports its end.
    """
    Access(actor).require_operator()
    cluster.lock()
    _require_driven(cluster, reason)
    reason, damage, now = reason.strip(), damage_of(cluster, nodes), clock.now()
    why, kills = Reason("emergency", f"{actor} stopped it in an emergency: {reason}"), []
    for attempt in (each.attempt for each in damage.casualties):
        if attempt.outcome in _WOULD_GO_ON:
            attempt.outcome = Attempt.Outcome.EMERGENCY
        kills.append(feed.kill(attempt, now, why))
    feed.append(cluster, kills)
    if nodes:
        drain_nodes(cluster, find_nodes(cluster, nodes), reason)
    else:
        set_pause(actor=actor, cluster=cluster, reason=reason)
    after = {"nodes": sorted(set(nodes)) or "all", "jobs": len(kills), "refund_gpu_seconds": damage.refund_gpu_seconds}
    audit.record(actor, "cluster.emergency-stop", cluster, after=after, reason=reason)
    tell(Tree.load(), _apologies(cluster, damage.casualties, f"{actor}: {reason}"), but=actor)
    return damage


def _require_driven(cluster: Cluster, reason: str) -> None:
    if cluster.is_observed:
        raise Conflict(f"Tranche only observes {cluster}, and neither starts nor stops anything there.")
    if not reason.strip():
        raise Refusal("Say why: the people whose jobs it touches will see it.", field="reason")


def _apologies(cluster: Cluster, casualties: Sequence[Casualty], why: str) -> list[Message]:
    """One for each person and project."""
    groups: dict[tuple[int, int], list[Job]] = defaultdict(list)
    for job in (each.attempt.job for each in casualties):
        groups[job.owner_id, job.project_id].append(job)
    messages = []
    for jobs in groups.values():
        first, numbers = jobs[0], ", ".join(str(job.pk) for job in jobs[:NAMED_JOBS]) + "…" * (len(jobs) > NAMED_JOBS)
        title = f"An emergency stop on {cluster} ended {counted(len(jobs), 'job')} of {first.project}: {numbers}"
        text = f"{why}\nWork since the last checkpoint is refunded, and a job that can resume is queued again."
        messages.append(Message(Topic.PREEMPTED, title, text, f"/jobs/{first.pk}/", [first.owner_id], [first.project]))
    return messages
