"""Pages for making and deciding requests for hours, a window or longer protection."""

import json
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import clock, periods
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.models import Account, Period
from budgets.units import format_gpu_hours
from governance.models import BudgetRequest, Round
from governance.plans import edits
from governance.plans.window_preview import preview
from governance.requests import decisions, submission
from governance.requests.funding import FundingOptions, FundingSource
from portal.api.requests.filters import RequestFilter
from portal.pages.budgets.charts import hours_so_far
from portal.pages.common.filters import FilterBar
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import action, form_page, page
from portal.pages.common.pagination import newest_first
from portal.pages.requests.forms import DecisionForm, Kind, RequestForm
from portal.templatetags.figures import hours
from scheduling.analytics.outlook import Outlooks
from scheduling.clusters.contracts import Contracts
from scheduling.models import Cluster

LOSSES_SHOWN, EARLIER_SHOWN, SOURCES_SHOWN = 6, 5, 6


@page
def request_list(request: HttpRequest, access: Access) -> HttpResponse:
    filters = FilterBar(request)
    found = BudgetRequest.objects.select_related("requester", "project", "cluster", "period", "held_by", "decider")
    is_mine, account = (
        filters.choice("whose", "Whose", [("", "Everyone’s"), ("mine", "Mine")]),
        filters.any_account(access.tree),
    )
    found = RequestFilter.for_page(
        found,
        access.tree,
        requester=is_mine and access.user.username,
        below=account and account.path,
        state=filters.choice("state", "State", [("", "All"), *BudgetRequest.State.choices]),
        kind=filters.choice("kind", "For", [("", "Anything"), *Kind.choices]),
    ).qs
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


@form_page
def request_detail(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    related = ("requester", "project", "cluster", "period", "held_by", "decider", "round__period", "plan")
    asked = get_object_or_404(BudgetRequest.objects.select_related(*related), pk=pk)
    is_open, form = asked.state == BudgetRequest.State.OPEN, DecisionForm.of(request, asked=asked)
    top = (
        decisions.require_granting_account(access, asked)
        if form.is_bound
        else decisions.highest_granting_account(access, asked)
    )
    if form.is_valid() and "HX-Request" not in request.headers:
        with form.showing_refusals():
            return _decide(request, access, asked, form)
    context = {
        "title": f"Request {pk}",
        "crumbs": [Link("Requests", address("requests"))],
        "asked": asked,
        "is_open": is_open,
        "form": form,
        "may_decide": is_open and top and not asked.round,
        "may_pass": asked.held_by.parent_id,
        "may_withdraw": is_open and asked.requester == access.user,
        "records": _records(access, asked),
        "earlier": asked.project.requests.exclude(pk=pk).select_related("cluster").order_by("-pk")[:EARLIER_SHOWN],
        "movements": asked.movements.select_related("source").order_by("-gpu_seconds")[:LOSSES_SHOWN],
        "comments": asked.comments.select_related("author"),
        "comment_url": address("comment-on-request", pk),
    }
    if context["may_decide"] and top:
        context |= _consequences(access, asked, top, form)
    return TemplateResponse(request, "requests/request.html", context)


@action
def withdraw(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    return redirect(submission.withdraw(actor=access.user, request=get_object_or_404(BudgetRequest, pk=pk)).path)


def _decide(request: HttpRequest, access: Access, asked: BudgetRequest, form: DecisionForm) -> HttpResponse:
    data = form.cleaned_data
    if "pass" in request.POST:
        asked = submission.pass_up(actor=access.user, request=asked, reason=data["reason"])
        messages.success(request, f"Request {asked.pk} has gone to the managers of {asked.held_by}.")
    elif "grant" in request.POST or "decline" in request.POST:
        amount = 0 if "decline" in request.POST else data["amount"]
        asked = decisions.decide(
            actor=access.user,
            request=asked,
            amount=amount,
            source=data["source"],
            reason=data["reason"],
            shares=form.shares(),
        )
        outcome = (
            f"{asked.project} has been granted {asked.granted_words}"
            if asked.granted
            else f"Request {asked.pk} is declined"
        )
        messages.success(request, f"{outcome}.")
    else:
        raise Refusal("Choose to grant it, to decline it or to pass it up.")
    return redirect("inbox")


def _records(access: Access, asked: BudgetRequest) -> list[dict[str, Any]]:
    """How the project has fared on that cluster, this quarter and last."""
    records: list[dict[str, Any]] = []
    for period in Period.objects.filter(starts_at__lte=clock.now()).order_by("-starts_at")[:2]:
        outlook = Outlooks(access.tree, period, asked.cluster, asked.project)[asked.project_id]
        if not records or outlook.budget_gpu_seconds or outlook.used_gpu_seconds:
            records.append({"period": period, "outlook": outlook, "segments": hours_so_far(outlook)})
    return records


def _consequences(access: Access, asked: BudgetRequest, top: Account, form: DecisionForm) -> dict[str, Any]:
    amount = form.amount_or(asked.amount)
    if asked.kind == Kind.PROTECTION:
        return {
            "amount": amount,
            "usual_s": Contracts(asked.cluster, access.tree).of(asked.project_id).longest_protection_s,
        }
    try:
        if asked.kind == Kind.WINDOW:
            return {"preview": preview(edits.window(submission.window_for(asked, amount)).change, access)}
        funds = FundingOptions(access.tree, asked.project, asked.cluster, asked.period, top)
        sources, key = funds.sources(amount), form.data.get("source")
    except Refusal as refusal:
        return {"hint": str(refusal)}
    chosen: FundingSource | None = next((each for each in sources if each.key == key), sources[0] if sources else None)
    losses = chosen.losses(amount) if chosen else []
    others = sorted(sources[SOURCES_SHOWN:], key=lambda each: each.label.casefold())
    shares = {loss.account.id: loss.gpu_seconds for loss in losses if loss.account}
    return {
        "amount": amount,
        "sources": _choices(sources[:SOURCES_SHOWN], amount),
        "other_sources": _choices(others, amount),
        "chosen_key": chosen and chosen.key,
        "is_other_chosen": any(each is chosen for each in others),
        "previewed": json.dumps([chosen and chosen.key, amount, shares]),
        "losses": losses[:LOSSES_SHOWN],
        "other_losses": len(losses[LOSSES_SHOWN:]),
        "other_losses_words": format_gpu_hours(sum(loss.gpu_seconds for loss in losses[LOSSES_SHOWN:])),
        "is_short": chosen and chosen.gpu_seconds < amount,
        "unallocated": min(funds.allocation.unallocated_gpu_seconds, funds.allocation.spare_gpu_seconds),
        "gpus": amount / max(1, clock.seconds_between(funds.allocation.when, asked.ends_at or asked.period.ends_at)),
    }


def _choices(sources: list[FundingSource], amount: int) -> list[tuple[str, str, str, bool]]:
    """Each source's key, its label, the GPU-hours that it can give, and whether they are too few."""
    return [(each.key, each.label, hours(each.gpu_seconds), each.gpu_seconds < amount) for each in sources]
