"""Pages for the ledger."""

from django.db.models import Max, OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.models import LedgerEntry
from portal.filters import LedgerFilter
from portal.pages.common.filters import FilterBar
from portal.pages.common.page import page
from portal.pages.common.pagination import newest_of_many


@page
def ledger(request: HttpRequest, access: Access) -> HttpResponse:
    filters = FilterBar(request)
    period = filters.period()
    tree, account, cluster = access.tree.during(period), filters.any_account(access.tree, period), filters.any_cluster()
    groups = [("", "All"), ("budget", "Changes to the budget"), ("adjustment", "Adjustments")]
    kinds = [*groups, *LedgerEntry.Kind.choices]
    kind = filters.choice("kind", "Kind", kinds)
    flag = {"budget": "is_budgeting", "adjustment": "is_adjustment"}.get(kind)
    chosen: dict[str, object] = {flag: True} if flag else {"kind": kind}
    chosen["tag"] = filters.tag()
    entries, below = LedgerEntry.objects.all(), account and account.path
    found = LedgerFilter.for_page(entries, tree, period=period, below=below, cluster=cluster, **chosen)
    last = Subquery(LedgerEntry.objects.filter(budget=OuterRef("pk")).order_by("-pk").values("pk")[:1])
    top = found.budgets.aggregate(top=Max(last, default=1))["top"]
    page_obj = newest_of_many(request, found.qs, ("budget__cluster", "actor"), top=top)
    context = {"title": "Ledger", "filters": filters, "page_obj": page_obj, "tree": tree}
    return TemplateResponse(request, "ledger/list.html", context)
