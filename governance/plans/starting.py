"""Where a quarter's plan can start from."""

from django.db import models, transaction
from django.db.models import F, Sum

from budgets.access import Access
from budgets.errors import Refusal
from budgets.models import Period, User
from budgets.units import HOUR_S
from governance.models import BudgetRequest, Plan
from governance.plans import edits
from governance.plans.drafting import create_plan
from scheduling.capacity import allocation_of
from scheduling.models import Cluster
from scheduling.outlook import Outlooks


class Start(models.TextChoices):
    IN_FORCE = "in-force", "What is budgeted now"
    BUDGETS = "budgets", "Last quarter’s budgets"
    USE = "use", "Last quarter’s use"
    UNMET = "unmet", "Last quarter’s budgets, with the requests that were not granted"
    REQUESTS = "requests", "This quarter’s open requests, in full"


@transaction.atomic
def start_plan(*, actor: User, title: str, period: Period, start: str = Start.IN_FORCE) -> Plan:
    """A draft with figures for the accounts that the actor decides for."""
    access = Access(actor)
    lines = [
        edits.hours(cluster, account_id, figure and round(figure / HOUR_S) * HOUR_S)
        for cluster in Cluster.objects.all()
        for account_id, figure in _figures(access, cluster, period, start).items()
        if access.governs(account := access.tree.get(account_id)) and not account.is_archived
    ]
    return create_plan(actor=actor, title=title, period=period, edits=lines)


def _figures(access: Access, cluster: Cluster, period: Period, start: str) -> dict[int, int | None]:
    tree = access.tree
    if start == Start.IN_FORCE:
        return {}
    if start == Start.REQUESTS:
        now = allocation_of(tree, cluster, period)
        return {pk: now.totals[pk] + asked for pk, asked in not_granted(cluster, period, state="open").items()}
    last = Period.objects.filter(ends_at=period.starts_at).first()
    if last is None or not last.budgets.exists():
        raise Refusal(f"Nothing was budgeted or used in the quarter before {period}.", field="start")
    if start == Start.USE:
        # For a quarter that is still running, what its use is heading for.
        return {
            outlook.account.id: max(0, outlook.projected_gpu_seconds)
            for outlook in Outlooks(tree, last, cluster).projects()
        }
    then = allocation_of(tree, cluster, last)
    more = tree.totals(not_granted(cluster, last) if start == Start.UNMET else {})
    figures = {account.id: then.figure(account) for account in tree.in_order}
    return {pk: None if figure is None else figure + more[pk] for pk, figure in figures.items()}


def not_granted(cluster: Cluster, period: Period, **filters: str) -> dict[int, int]:
    requests = BudgetRequest.objects.filter(cluster=cluster, period=period, kind="hours", **filters)
    rows = requests.exclude(state="withdrawn").values_list("project").annotate(unmet=Sum(F("amount") - F("granted")))
    return dict(rows)
