"""Budgets against their pace, for the whole tree and for one account, and the ledger behind them."""

from django.db.models import F, Max, OuterRef, Q, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.models import Account, Budget, LedgerEntry
from governance.models import Movement
from portal.pages.budgets.outlook import by_outlook, hours_so_far, pace_chart
from portal.pages.common.filters import Filters, newest_of_many, numbered_page
from portal.pages.common.navigation import account_frame, address, query
from portal.pages.common.outline import outline
from portal.pages.common.page import page
from scheduling.analytics.outlook import Outlook, Outlooks, Watchlist

UNSETTLED_SHOWN = 10


@page
def budget_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters = Filters(request)
    period, cluster = filters.period(), filters.any_cluster()
    tree = access.tree.during(period)
    top = filters.branch(tree, tree.root)
    outlooks = Outlooks(tree, period, cluster, top)
    shown = outline(request, tree, top, lambda each: not each.is_archived or outlooks[each.pk].has_figures)
    may_edit = access.divides_hours and not period.has_ended
    context = {
        "title": "Budgets",
        "filters": filters,
        "period": period,
        "query": query(period=period, cluster=cluster),
        "outlook": outlooks[top.pk],
        "rows": [(row, outlooks[row.account.pk]) for row in shown.rows],
        "sheet": shown.sheet,
        "watchlist": Watchlist([outlooks[top.pk]]),
        "edit_url": address("edit-budgets", period=period) if may_edit else "",
        "refresh_s": 30,
    }
    return TemplateResponse(request, "budgets/list.html", context)


@page
def account(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    account, filters = get_object_or_404(Account, pk=pk), Filters(request)
    period, cluster = filters.period(), filters.any_cluster()
    tree, is_ahead = access.tree.during(period), not period.has_ended and not account.is_archived
    outlooks = Outlooks(tree, period, top=account)

    def outlook_of(each: Account) -> Outlook:
        return outlooks.on(cluster, each.pk) if cluster else outlooks[each.pk]

    outlook = outlook_of(account)
    terms = {budget.cluster_id: budget for budget in account.budgets.filter(period=period)}
    movements = Movement.objects.filter(Q(source=account) | Q(target=account))
    unsettled = movements.filter(Q(period=period, ends_at__isnull=False, settled_at=None) | Q(debt_gpu_seconds__gt=0))
    where = {"period": period, "cluster": cluster}
    context = account_frame(request, account, access) | {
        "filters": filters,
        "period": period,
        "query": query(**where),
        "outlook": outlook,
        "sheet": numbered_page(request, by_outlook(map(outlook_of, tree.children(account)))),
        "by_cluster": [(each, outlooks.on(each, pk), terms.get(each.pk)) for each in outlooks.clusters],
        "pace_chart": pace_chart(tree.projects(account) if account.parent_id else None, period, cluster, outlook),
        "hours_so_far": hours_so_far(outlook),
        "policy": Account.Policy(access.tree.spent_policy(account)).label,
        "unsettled": unsettled.select_related("source", "target", "cluster").order_by("-pk")[:UNSETTLED_SHOWN],
        "may_set_terms": is_ahead and access.governs(account),
        "ask_url": is_ahead
        and account.is_project
        and access.belongs_to(account)
        and address("new-request", project=pk, **where),
        "give_url": is_ahead
        and account.parent_id
        and access.manages(account)
        and address("move", kind="give-back", source=pk, **where),
        "jobs_url": address("jobs", account=account.path, cluster=cluster),
        "ledger_url": address("ledger", account=account.path, **where),
        "refresh_s": 30,
    }
    return TemplateResponse(request, "budgets/account.html", context)


@page
def ledger(request: HttpRequest, access: Access) -> HttpResponse:
    filters = Filters(request)
    period = filters.period()
    tree, account, cluster = access.tree.during(period), filters.any_account(access.tree, period), filters.any_cluster()
    budgets = Budget.objects.filter(period=period, **({"cluster": cluster} if cluster else {}))
    if account:
        budgets = budgets.filter(account__in=list(tree.subtree(account)))
    kinds = [
        ("", "All"),
        ("budget", "All that made the budget"),
        ("adjustment", "Adjustments"),
        *LedgerEntry.Kind.choices,
    ]
    found = LedgerEntry.objects.filter(budget__in=budgets)
    if (kind := filters.choice("kind", "Kind", kinds)) == "adjustment":
        found = found.filter(is_adjustment=True)
    elif kind:
        if kind != LedgerEntry.Kind.CHARGE:
            # Every other kind is rare, so its index is the one to use.
            found = LedgerEntry.objects.alias(of=F("budget") + 0).filter(of__in=budgets.values("pk"))
        found = found.filter(kind__in=LedgerEntry.BUDGETING if kind == "budget" else [kind])
    last = Subquery(LedgerEntry.objects.filter(budget=OuterRef("pk")).order_by("-pk").values("pk")[:1])
    top = budgets.aggregate(top=Max(last, default=1))["top"]
    sheet = newest_of_many(request, found, ("budget__cluster", "actor"), top=top)
    context = {"title": "Ledger", "filters": filters, "sheet": sheet, "tree": tree}
    return TemplateResponse(request, "budgets/ledger.html", context)
