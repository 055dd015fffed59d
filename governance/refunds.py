"""Refunding a job by hand. A node's fault that its launcher attests is refunded without this."""

from django.db import transaction
from django.db.models import Sum

from budgets import audit, clock, ledger
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Budget, LedgerEntry, User
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.audiences import Audiences
from governance.models import Movement
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling.models import Job


def may_refund(access: Access) -> bool:
    """The whole lab bears a refund, so a programme's manager cannot make one."""
    return access.is_leader or access.is_operator


def require_refunder(access: Access) -> None:
    if not may_refund(access):
        raise Forbidden("Only leadership or an operator can refund a job.")


def refundable(job: Job) -> dict[int, int]:
    """By budget, the latest first: what the ledger has charged for a job, less all refunds."""
    sums = LedgerEntry.objects.filter(job_id=job.pk).values_list("budget").annotate(Sum("gpu_seconds"))
    return {budget_id: -net for budget_id, net in sums.order_by("-budget__period__starts_at", "-budget") if net < 0}


@transaction.atomic
def refund(*, actor: User, job: Job, gpu_seconds: int | None = None, reason: str) -> list[Movement]:
    """All that an ended job has cost, or part of it. There is one movement for each budget that gets something back."""
    tree = Tree.locked()
    require_refunder(Access(actor, tree))
    if not reason.strip():
        raise Refusal("Say why. Everyone can read the reason.", field="reason")
    if gpu_seconds is not None and gpu_seconds <= 0:
        raise Refusal("The amount must be more than nothing.", field="gpu_seconds")
    clusters = {cluster.pk: cluster for cluster in job.clusters.order_by("pk")}
    for cluster in clusters.values():
        cluster.lock()
    job.refresh_from_db()
    if job.state in Job.LIVE:
        raise Conflict(f"Job {job.pk} has not ended, so its charges may still change.")
    charged = refundable(job)
    cost = sum(charged.values())
    left = total = cost if gpu_seconds is None else gpu_seconds
    if not 0 < total <= cost:
        raise Conflict(f"After earlier refunds, job {job.pk} has cost {format_gpu_hours(cost)}.", field="gpu_seconds")
    budgets, movements = Budget.objects.select_related("period").in_bulk(charged), []
    for budget_id, cost_gpu_seconds in charged.items():
        budget, amount = budgets[budget_id], min(left, cost_gpu_seconds)
        if amount:
            left -= amount
            shared = {"gpu_seconds": amount, "actor": actor, "reason": reason.strip(), "job_id": job.pk}
            ledger.post([LedgerEntry(budget=budget, kind=LedgerEntry.Kind.REFUND, effective_at=clock.now(), **shared)])
            where = {"cluster": clusters[budget.cluster_id], "period": budget.period, "target": job.project}
            movements.append(Movement.objects.create(kind=Movement.Kind.REFUND, **where, **shared))
            clusters[budget.cluster_id].mark_due()
    before, after = {"cost_gpu_seconds": cost}, {"cost_gpu_seconds": cost - total}
    audit.record(actor, "hours.refund", job, account=job.project, before=before, after=after, reason=reason)
    job.notes.create(code="refunded", text=f"{actor} refunded {format_gpu_hours(total)}: {reason.strip()}")
    title = f"Refund: {format_gpu_hours(total)} for job {job.pk} of {job.project}"
    people = {job.owner_id, *Audiences(tree).managers(job.project)}
    tell(
        tree,
        [Message(Topic.MOVEMENT, title, f"{actor}: {reason}", f"/jobs/{job.pk}/", people, [job.project])],
        but=actor,
    )
    return movements
