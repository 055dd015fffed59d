"""A suggested plan: shown with its reasons, worked out again with floors and locks, and then made a draft."""

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from budgets import periods
from budgets.access import Access
from budgets.models import Account
from governance.models import Plan
from planning.suggestions import RESERVE_PERCENT, Rules, Suggestion, draft_suggestion, require_divider
from planning.trials import likeliest_cluster
from portal.pages.common.filters import Filters
from portal.pages.common.forms import Form, gpu_hours_field
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import form_page

ROWS = 100


class RulesForm(Form):
    floor = gpu_hours_field(label="Floor for every project", required=False, help_text="GPU-hours, such as 500.")
    reserve_percent = forms.IntegerField(label="Keep back, in %", min_value=0, max_value=99)
    keep_totals = forms.BooleanField(label="Keep programmes’ set totals", required=False)
    plan = forms.TypedChoiceField(label="Put it into", required=False, empty_value=None)

    def add_line(self, account: Account, *, is_shown: bool) -> None:
        """What was typed on another page of the table travels along unseen."""
        for kind, label in (("floor", f"Floor for {account}"), ("lock", f"Lock {account} at")):
            if is_shown or self.data.get(f"{kind}-{account.pk}"):
                widget = forms.TextInput({"aria-label": label}) if is_shown else forms.HiddenInput()
                self.fields[f"{kind}-{account.pk}"] = gpu_hours_field(required=False, widget=widget)

    def rules(self) -> Rules:
        data = self.cleaned_data
        floors, locks = (
            {
                int(name.removeprefix(kind)): data[name]
                for name in data
                if name.startswith(kind) and data[name] is not None
            }
            for kind in ("floor-", "lock-")
        )
        return Rules(data["floor"] or 0, floors, locks, data["reserve_percent"], data["keep_totals"])


@form_page
def suggest(request: HttpRequest, access: Access) -> HttpResponse:
    require_divider(access)
    filters, offered, tree = Filters(request), {each.name: each for each in periods.plannable_periods()}, access.tree
    period = offered[filters.choice("period", "Quarter", offered.items(), list(offered)[1])]
    cluster = filters.one_cluster(str(likeliest_cluster([]) or ""))
    top = filters.branch(tree, next(each for each in access.managed if not each.is_project))
    blank = {"reserve_percent": RESERVE_PERCENT, "keep_totals": True, "plan": request.GET.get("plan", "")}
    form, drafts = RulesForm(request.POST or blank), list(period.plans.filter(state=Plan.State.DRAFT).order_by("-pk"))
    if not request.POST and blank["plan"] not in [str(draft.pk) for draft in drafts]:
        blank["plan"] = ""
    form.offer_rows("plan", drafts)
    form.offer("plan", [("", "A new draft"), *((draft.pk, draft.title) for draft in drafts)])
    accounts = [account for account in tree.subtree(top) if account != top and not account.is_archived]
    sheet = Paginator(accounts, ROWS).get_page(request.POST.get("page") or request.POST.get("shown"))
    for account in accounts:
        form.add_line(account, is_shown=account in sheet.object_list)
    suggestion = None
    if form.is_valid():
        with form.showing_refusals():
            rules, plan = form.rules(), form.cleaned_data["plan"]
            suggestion = Suggestion(access, period, cluster, rules, top)
            if "draft" in request.POST:
                plan = draft_suggestion(
                    actor=access.user, period=period, cluster=cluster, rules=rules, top=top, plan=plan
                )
                return redirect(plan.path)
    lines = {line.account.id: line for line in suggestion.lines} if suggestion else {}
    context = {
        "title": "Suggest a plan",
        "crumbs": [Link("Plans", address("plans"))],
        "filters": filters,
        "period": period,
        "cluster": cluster,
        "form": form,
        "suggestion": suggestion,
        "sheet": sheet,
        "rows": [
            (
                each,
                tree.depth(each) - tree.depth(top) - 1,
                lines.get(each.id),
                form[f"floor-{each.pk}"],
                form[f"lock-{each.pk}"],
            )
            for each in sheet
        ],
    }
    return TemplateResponse(request, "trials/suggestion.html", context)
