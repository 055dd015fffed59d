"""Commenting on a plan or a request."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from budgets.access import Access
from governance.comments import add_comment
from governance.models import BudgetRequest, Plan
from portal.pages.common.page import action


@action
def comment(request: HttpRequest, access: Access, pk: int, on: type[Plan] | type[BudgetRequest]) -> HttpResponse:
    subject = get_object_or_404(Plan, pk=pk) if on is Plan else get_object_or_404(BudgetRequest, pk=pk)
    add_comment(actor=access.user, subject=subject, text=request.POST.get("text", "").replace("\0", ""))
    return redirect(f"{subject.path}#comments")
