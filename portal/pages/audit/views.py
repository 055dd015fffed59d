"""Pages for the audit log."""

from datetime import timedelta

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.clock import start_of_day
from budgets.models import AuditEntry, User
from portal import audit_log
from portal.filters import AuditFilter
from portal.pages.common.filters import FilterBar
from portal.pages.common.page import page
from portal.pages.common.pagination import newest_first

AREAS = {
    "plan": "Plans",
    "budget": "Budgets",
    "hours": "Movements",
    "request": "Requests",
    "round": "Rounds",
    "window": "Windows",
    "contract": "Contracts",
    "protection": "Longer protection",
    "account": "Accounts",
    "role": "Roles",
    "user": "People",
    "token": "Tokens",
    "cluster": "Clusters",
    "node": "Nodes",
    "webhook": "Webhooks",
    "group": "Groups",
    "backup": "Restores",
}


@page
def audit(request: HttpRequest, access: Access) -> HttpResponse:
    filters = FilterBar(request)
    page_obj = newest_first(request, _found(filters, access))
    rows = [(entry, audit_log.differences(entry)) for entry in page_obj.rows]
    context = {"title": "Audit log", "filters": filters, "page_obj": page_obj, "rows": rows}
    return TemplateResponse(request, "audit/log.html", context)


@page
def export(request: HttpRequest, access: Access) -> StreamingHttpResponse:
    return audit_log.as_csv(_found(FilterBar(request), access))


def _found(filters: FilterBar, access: Access) -> QuerySet[AuditEntry]:
    actor = filters.any_of("actor", "Who", User.objects.values_list("username", flat=True))
    action = filters.choice("action", "What", [("", "All"), *AREAS.items()])
    account, first, last = filters.any_account(access.tree), filters.day("from", "From"), filters.day("to", "To")
    found: QuerySet[AuditEntry] = AuditFilter.for_page(
        AuditEntry.objects.select_related("actor"),
        access.tree,
        actor=actor,
        action=action,
        account=account and account.path,
        text=filters.search("Subject or reason"),
        since=first and start_of_day(first),
        before=last and start_of_day(last + timedelta(days=1)),
    ).qs
    return found
