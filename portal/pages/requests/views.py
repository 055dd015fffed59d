"""Requests: the list, and making one."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from budgets import clock, periods
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from governance.comments import MAX_LENGTH
from governance.models import BudgetRequest, Round
from governance.requests import submission
from portal.pages.common.filters import Filters, newest_first
from portal.pages.common.forms import Form, duration_field, gpu_hours_field, moment_field
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import form_page, page
from scheduling.models import Cluster

Kind = BudgetRequest.Kind


def amount_field(kind: str, **options: object) -> forms.Field:
    if kind == Kind.HOURS:
        return gpu_hours_field(label="GPU-hours", **options)
    if kind == Kind.PROTECTION:
        return duration_field(label="Protection", **options)
    return forms.IntegerField(label="GPUs", max_value=10**9, **options)  # type: ignore[arg-type]


class RequestForm(Form):
    renamed = {"gpus": "amount", "protection_s": "amount", "expires_at": "ends_at"}

    project = forms.TypedChoiceField()
    cluster = forms.TypedChoiceField()

    def ask_for(self, kind: str) -> None:
        fields = self.fields
        if kind == Kind.HOURS:
            fields["period"] = forms.TypedChoiceField(label="Quarter")
            hint = "On top of the project’s budget. Type 12k, or 64 GPUs for 3 weeks."
            fields["amount"] = amount_field(kind, help_text=hint)
            hint = "For a deadline: the hours all come before it, and what is unused goes back. Usually empty."
            fields["ends_at"] = moment_field(label="Needed only until", required=False, help_text=hint)
        elif kind == Kind.WINDOW:
            fields["amount"] = amount_field(kind)
            fields["starts_at"], fields["ends_at"] = moment_field(label="Opens"), moment_field(label="Closes")
            label = "Exclusive: kept empty for the project, which pays for all of it"
            fields["is_exclusive"] = forms.BooleanField(label=label, required=False)
        else:
            fields["amount"] = amount_field(kind, help_text="For jobs that cannot resume. Such as 36h or 3 days.")
            fields["ends_at"] = moment_field(label="For jobs submitted until")
        fields["justification"] = forms.CharField(
            max_length=MAX_LENGTH,
            widget=forms.Textarea({"rows": 4, "class": "words"}),
            help_text="What it is for, and what happens without it. Everyone can read this.",
        )


@page
def request_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters = Filters(request)
    found = BudgetRequest.objects.select_related("requester", "project", "cluster", "period", "held_by", "decider")
    if filters.choice("whose", "Whose", [("", "Everyone’s"), ("mine", "Mine")]):
        found = found.filter(requester=access.user)
    if account := filters.any_account(access.tree):
        found = found.filter(project__in=access.tree.projects(account))
    if state := filters.choice("state", "State", [("", "All"), *BudgetRequest.State.choices]):
        found = found.filter(state=state)
    if kind := filters.choice("kind", "For", [("", "Anything"), *Kind.choices]):
        found = found.filter(kind=kind)
    context = {
        "title": "Requests",
        "filters": filters,
        "sheet": newest_first(request, found),
        "rounds": Round.objects.filter(period__ends_at__gt=clock.now()).select_related("period").order_by("deadline"),
    }
    return TemplateResponse(request, "requests/list.html", context)


@form_page
def new_request(request: HttpRequest, access: Access) -> HttpResponse:
    if not (projects := access.projects):
        raise Forbidden("You belong to no project yet. A project’s manager can add you.")
    if (kind := request.GET.get("kind") or Kind.HOURS) not in Kind.values:
        raise Refusal("A request is for hours, a window or protection.")
    initial = {name: request.GET.get(name) for name in ("project", "cluster", "period")}
    form = RequestForm.of(request, initial=initial)
    form.ask_for(kind)
    form.offer_rows("project", projects)
    form.offer_rows("cluster", Cluster.objects.filter(retired_at=None), by="name")
    if kind == Kind.HOURS:
        form.offer_rows("period", periods.plannable_periods(), by="name")
    if form.is_valid():
        with form.showing_refusals():
            made = submission.ask(actor=access.user, kind=kind, **form.cleaned_data)
            messages.success(
                request,
                f"It is part of {made.round}." if made.round else f"It has gone to the managers of {made.held_by}.",
            )
            return redirect(made.path)
    context = {
        "title": "New request",
        "crumbs": [Link("Requests", address("requests"))],
        "tabs": [
            Link(label, address("new-request", kind=value, **initial), value == kind) for value, label in Kind.choices
        ],
        "form": form,
        "submit": "Send the request",
        "back": address("requests"),
    }
    return TemplateResponse(request, "form.html", context)
