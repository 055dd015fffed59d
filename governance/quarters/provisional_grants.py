"""Writing provisional budgets to the ledger, so that a close or an archiving keeps the hours that were due."""

from collections.abc import Collection

from budgets import clock, ledger
from budgets.entitlement import passed
from budgets.models import Budget, LedgerEntry, Phase, User
from budgets.provisional import Provisional

Kind = LedgerEntry.Kind
REASON = "The provisional budget"


def grant_due(provisional: Provisional, project_ids: Collection[int], actor: User) -> dict[int, int]:
    """Returns the GPU-seconds by project: all, once the period has ended. The caller holds the cluster's lock."""
    period, now_s, spans = provisional.period, clock.epoch_s(clock.now()), {}
    for pk in provisional.gpu_seconds.keys() & set(project_ids):
        whole = provisional.span(provisional.gpu_seconds[pk])
        if due := passed(*whole[:3], now_s):
            spans[pk] = whole._replace(ends_s=min(whole.ends_s, now_s), gpu_seconds=due)
    budgets = ledger.ClusterLedger(provisional.cluster).budgets(sorted(spans), period)
    reason = f"{REASON}, at the rate of {provisional.source}."
    details = {"kind": Kind.GRANT, "actor": actor, "effective_at": period.starts_at, "reason": reason}
    granted = {pk: span.gpu_seconds for pk, span in spans.items()}
    ledger.post([LedgerEntry(budget=budget, gpu_seconds=granted[pk], **details) for pk, budget in budgets.items()])
    Phase.objects.bulk_create(Phase(budget=budget, **spans[pk]._asdict()) for pk, budget in budgets.items())
    return granted


def take_back(provisional: Provisional, project_ids: Collection[int], actor: User) -> None:
    """Undo `grant_due` for projects whose provisional budgets hold again. The caller holds the cluster's lock."""
    budgets = Budget.objects.filter(cluster=provisional.cluster, period=provisional.period, account__in=project_ids)
    grants = LedgerEntry.objects.filter(budget__in=budgets, kind=Kind.GRANT, reason__startswith=REASON)
    latest = {grant.budget_id: grant for grant in grants.select_related("budget").order_by("pk")}
    details = {"kind": Kind.GRANT, "actor": actor, "reason": f"{REASON} holds again."}
    for grant in latest.values():
        if (gpu_seconds := min(grant.gpu_seconds, grant.budget.own_gpu_seconds)) > 0:
            budget, at = grant.budget, grant.effective_at
            ledger.post([LedgerEntry(budget=budget, gpu_seconds=-gpu_seconds, effective_at=at, **details)])
            phases = budget.phases.filter(starts_s=clock.epoch_s(at), gpu_seconds=grant.gpu_seconds)
            phases.filter(pk__in=phases.values("pk")[:1]).delete()
