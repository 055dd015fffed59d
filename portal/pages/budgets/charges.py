"""What lies behind an account's figures: the accounts below it, and for a project its days and its jobs."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.models import Account
from governance.refunds import may_refund
from portal.pages.common.filters import PAGE_SIZE, Filters, is_id, numbered_page
from portal.pages.common.navigation import account_frame, query
from portal.pages.common.page import page
from scheduling.analytics.breakdown import MOST_JOBS, Breakdown
from scheduling.analytics.outlook import Outlooks
from scheduling.models import Job

WAITS_SHOWN = 10


@page
def charges(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    account, filters = get_object_or_404(Account, pk=pk), Filters(request)
    period, cluster = filters.period(), filters.any_cluster()
    tree = access.tree.during(period)
    outlooks = Outlooks(tree, period, cluster, account)
    context = account_frame(request, account, access) | {"filters": filters, "period": period, "outlook": outlooks[pk]}
    if not account.is_project:
        below = sorted(
            (outlooks[child.pk] for child in tree.children(account)), key=lambda outlook: -outlook.used_gpu_seconds
        )
        return TemplateResponse(
            request, "budgets/charges_below.html", context | {"sheet": numbered_page(request, below)}
        )
    found = Breakdown(account, period, cluster, filters.day("day", "Day"))
    pages = min(int(number), MOST_JOBS // PAGE_SIZE) if is_id(number := request.GET.get("page", "")) else 1
    costs, empty, outside, waits = (
        found.costs(max(1, pages) * PAGE_SIZE + 1),
        found.windows(),
        found.outside(),
        found.waits() if found.day else [],
    )
    sheet = numbered_page(request, costs.dearest)
    jobs = Job.objects.select_related("owner").in_bulk([job_id for job_id, _ in (*sheet, *waits[:WAITS_SHOWN])])
    context |= {
        "day": found.day,
        "days": found.days(),
        "days_url": f"{query(period=period, cluster=cluster)}&",
        "sheet": sheet,
        "is_uncounted": True,
        "costs": [(jobs[job_id], cost) for job_id, cost in sheet],
        "waits": [(jobs[job_id], waited) for job_id, waited in waits[:WAITS_SHOWN]],
        "empty_windows": empty,
        "windows": found.window_costs() if empty else [],
        "may_refund": may_refund(access),
        "outside": outside,
        "total": costs.gpu_seconds + empty + outside,
    }
    return TemplateResponse(request, "budgets/charges.html", context)
