"""A launcher's lease on its cluster: taking it, renewing it by heartbeat, reconciling after a restart, and fencing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Refusal, require_reason
from budgets.models import User
from launchers.inventory import NodeReport
from scheduling.accounting import metering
from scheduling.clusters.announcements import announce
from scheduling.clusters.inventory import apply_inventory
from scheduling.cycle.triggers import trigger_cycle
from scheduling.engine.reasons import counted
from scheduling.launcher_protocol import feed
from scheduling.launcher_protocol.events import AttemptRecorder
from scheduling.models import Attempt, Cluster, Decision, Node


@transaction.atomic
def report_inventory(
    cluster: Cluster,
    *,
    launcher: str,
    epoch: int | None,
    nodes: Sequence[NodeReport] | None,
    only_observes: bool = False,
    only_changes: bool = False,
    withdraws_notices: bool = False,
    abilities: Collection[str] = (),
    set_aside: Collection[str] = (),
) -> Cluster:
    """A heartbeat, with the nodes if they may have changed. Without an epoch it takes a new lease, ending the last."""
    cluster.lock()
    if epoch is None:
        _begin_lease(cluster, launcher, withdraws_notices, abilities)
    else:
        feed.require_lease(cluster, epoch)
    if cluster.is_stale:
        trigger_cycle([cluster.pk])
    if cluster.heard_at and cluster.is_stale:
        metering.record_halt(cluster, cluster.heard_at)
    cluster.heard_at, cluster.is_observed = clock.now(), only_observes
    cluster.save(update_fields=["is_observed", "heard_at"])
    if nodes is not None:
        apply_inventory(cluster, nodes, is_whole=not only_changes, set_aside=set_aside)
    return cluster


def _begin_lease(cluster: Cluster, launcher: str, withdraws_notices: bool, abilities: Collection[str]) -> None:
    cluster.epoch, cluster.launcher, cluster.last_lease_heard_at = cluster.epoch + 1, launcher, _last_seen_at(cluster)
    cluster.awaits_reconciling = cluster.attempts.filter(ended_at=None).exists()
    cluster.withdraws_notices, cluster.abilities = withdraws_notices, sorted(abilities)
    of_the_launcher = ["launcher", "withdraws_notices", "abilities"]
    cluster.save(update_fields=["epoch", "last_lease_heard_at", "awaits_reconciling", *of_the_launcher])
    if not withdraws_notices:
        cluster.attempts.filter(ended_at=None, notice_for__isnull=False).update(notice_for=None)


def _last_seen_at(cluster: Cluster) -> datetime | None:
    """When the running attempts were last seen: the last heartbeat of a launcher that had reconciled."""
    return cluster.last_lease_heard_at if cluster.awaits_reconciling else cluster.heard_at


@dataclass(frozen=True)
class OutOfService:
    node: str
    reason: str
    is_empty: bool


def out_of_service(cluster: Cluster) -> list[OutOfService]:
    nodes = list(cluster.nodes.filter(absent_since=None).exclude(health=Node.Health.HEALTHY, drain_reason=""))
    placements = cluster.attempts.filter(ended_at=None).values_list("nodes", flat=True) if nodes else ()
    held = {name for names in placements for name in names} | {each.name for each in nodes if each.foreign_gpus}
    return [OutOfService(each.name, each.drain_reason or each.health_reason, each.name not in held) for each in nodes]


@dataclass(frozen=True)
class Reconciliation:
    position: int
    """Where to go on reading the feed."""
    decisions: list[Decision]
    """Earlier decisions that may not have been carried out."""
    stop: list[int]
    """Attempts that run and should not."""


@transaction.atomic
def reconcile(cluster: Cluster, *, epoch: int, running: Collection[int]) -> Reconciliation:
    """Compare what really runs with what should. The launcher has posted all its events first."""
    cluster.lock()
    feed.require_lease(cluster, epoch)
    running = set(running)
    live = _live_attempts(cluster)
    gone = [each for each in live if each.pk not in running and (each.started_at or each.leave_by)]
    _write_off(cluster, gone, "Its launcher did not find it after a restart.")
    pending = feed.entries_of(cluster).filter(attempt__in=[each for each in live if not each.ended_at])
    decisions = [each for each in pending if each.kind != Decision.Kind.START or each.attempt_id not in running]
    decisions = _without_withdrawn_notices(cluster, decisions)
    return Reconciliation(cluster.feed_position, decisions, sorted(running - {each.pk for each in live}))


def _without_withdrawn_notices(cluster: Cluster, decisions: Sequence[Decision]) -> list[Decision]:
    """A withdrawn notice must not signal its job again. The withdrawal stays, for a launcher that has missed it."""
    withdrawn_at = {each.attempt_id: each.position for each in decisions if each.kind == Decision.Kind.WITHDRAWAL}
    return [
        each
        for each in decisions
        if each.kind != Decision.Kind.NOTICE or each.position > withdrawn_at.get(each.attempt_id, 0)
        if each.kind != Decision.Kind.WITHDRAWAL or cluster.withdraws_notices
    ]


@transaction.atomic
def fence_off(*, actor: User, cluster: Cluster, reason: str) -> int:
    """Give up on a silent launcher, so that its jobs can run elsewhere. Returns how many attempts are written off."""
    Access(actor).require_operator()
    cluster.lock()
    if not cluster.is_stale:
        raise Refusal(f"The launcher of {cluster} is answering. Stop it first.")
    require_reason(reason, "Say why you are sure that nothing runs there any more.")
    cluster.epoch += 1
    cluster.save(update_fields=["epoch"])
    live = _live_attempts(cluster)
    _write_off(cluster, live, f"An operator gave up on its launcher: {reason}")
    audit.record(actor, "cluster.fence", cluster, after={"attempts": len(live)}, reason=reason)
    text = f"{reason}\n{counted(len(live), 'job')} ended as of its last heartbeat. Any that can resume is queued again."
    announce(cluster, f"{actor} gave up on the launcher of {cluster}", text, actor=actor, subject="launcher")
    return len(live)


def _live_attempts(cluster: Cluster) -> list[Attempt]:
    return list(cluster.attempts.filter(ended_at=None).select_related("job"))


def _write_off(cluster: Cluster, attempts: Sequence[Attempt], message: str) -> None:
    """End attempts as of the last moment at which they were known to run."""
    recorder, heard_at = AttemptRecorder(cluster), _last_seen_at(cluster)
    for attempt in attempts:
        known = (heard_at, attempt.placed_at, attempt.started_at, attempt.checkpointed_at)
        attempt.message = message
        outcome = Attempt.Outcome(attempt.outcome or Attempt.Outcome.LOST)
        recorder.end(attempt, outcome, max(moment for moment in known if moment))
    recorder.commit()
    cluster.awaits_reconciling = False
    cluster.save(update_fields=["awaits_reconciling"])
