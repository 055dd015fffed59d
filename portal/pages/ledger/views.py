"""Pages for the ledger."""

from django.db.models import F, Max, OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.models import Budget, LedgerEntry
from portal.pages.common.filters import FilterBar
from portal.pages.common.page import page
from portal.pages.common.pagination import newest_of_many


@page
def ledger(request: HttpRequest, access: Access) -> HttpResponse:
    filters = FilterBar(request)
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
    return TemplateResponse(request, "ledger/list.html", context)
