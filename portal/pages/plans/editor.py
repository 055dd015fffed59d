"""Dividing a quarter's hours on all clusters. What is typed is worked out at once, and saved into a draft."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import entitlement
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.models import Period
from governance.models import Plan
from governance.plans.drafts import Overtaken, create_plan, edit_plan
from governance.plans.in_force import Present
from portal.pages.common.filters import Filters
from portal.pages.common.navigation import Link, address
from portal.pages.common.outline import outline
from portal.pages.common.page import form_page
from portal.pages.plans.grid import Grid


@form_page
def edit_hours(request: HttpRequest, access: Access, pk: int | None = None) -> HttpResponse:
    """Without a plan, saving makes one."""
    if not access.divides_hours:
        raise Forbidden("Budgets are set by the managers of the lab and of its programmes.")
    plan, filters = get_object_or_404(Plan.objects.select_related("period"), pk=pk) if pk else None, Filters(request)
    if plan and plan.state != Plan.State.DRAFT and request.method != "POST":
        return redirect(plan.path)
    period = plan.period if plan else filters.period(open_only=True)
    entitlement.effective_at(period)
    top = filters.branch(access.tree, next(each for each in access.managed if not each.is_project))
    shown = outline(request, access.tree, top)
    present = Present(access.tree, period, list(plan.changes.all()) if plan else [])
    if not present.clusters_in_service:
        raise Refusal("Budgets are hours on a cluster, and there is none yet. An operator can add one.")
    grid, error = Grid(present, access, shown.rows, request.POST if request.method == "POST" else QueryDict()), ""
    if request.method == "POST" and "HX-Request" not in request.headers:
        error = "See what is marked below."
        try:
            if not grid.has_errors:
                return _save(request, access, plan, period, grid)
        except Overtaken as overtaken:
            cell = grid.cell(overtaken.change.cluster_id, overtaken.change.account_id)
            cell.error, cell.seen = f"{overtaken} Save again to replace that.", overtaken.shown
        except Forbidden:
            raise
        except Refusal as refusal:
            error = str(refusal)
    context = {
        "title": "Edit budgets",
        "crumbs": [Link("Plans", address("plans")), *([Link(plan.title, plan.path)] if plan else [])],
        "filters": filters,
        "plan": plan,
        "period": period,
        "grid": grid,
        "error": error,
        "sheet": shown.sheet,
    }
    return TemplateResponse(request, "plans/editor.html", context)


def _save(request: HttpRequest, access: Access, plan: Plan | None, period: Period, grid: Grid) -> HttpResponse:
    if plan:
        plan = edit_plan(actor=access.user, plan=plan, edits=grid.edits)
    elif grid.edits:
        plan = create_plan(actor=access.user, title=f"Budgets for {period}", period=period, edits=grid.edits)
    else:
        messages.success(request, "Nothing had changed.")
        return redirect(request.get_full_path())
    if "stay" not in request.POST:
        return redirect(plan.path)
    messages.success(request, "The draft is saved.")
    return redirect(address("edit-plan", plan.pk, account=request.GET.get("account"), page=request.GET.get("page")))
