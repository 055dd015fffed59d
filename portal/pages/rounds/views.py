"""Pages for rounds, in which a quarter's requests are decided together."""

from collections import Counter
from dataclasses import dataclass

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets import periods
from budgets.access import Access
from budgets.errors import Forbidden, Refusal
from budgets.units import HOUR_S, exact_hours, parse_quantity
from governance.models import BudgetRequest, Round
from governance.requests import rounds
from portal.pages.common import bars
from portal.pages.common.filters import FilterBar
from portal.pages.common.forms import ask
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import form_page
from portal.pages.common.pagination import numbered_page
from portal.pages.rounds.forms import RoundForm
from scheduling.analytics.outlook import Outlook, Outlooks

LEFT_OUT_SHOWN = 12
FILLS = [("", "Nothing"), ("full", "What they ask for"), ("fit", "The same share for all, to fit")]


@dataclass
class GrantRow:
    asked: BudgetRequest
    record: Outlook
    """Of its project in the present quarter."""
    text: str
    error: str = ""


@form_page
def set_round(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_leader()
    offered = periods.plannable_periods()
    name = request.GET.get("period") or offered[1].name
    called = Round.objects.filter(period__name=name).values("deadline", "note").first()
    form = RoundForm.of(request, initial={"period": name, **(called or {})})
    form.offer_rows("period", offered, by="name")
    if form.is_valid():
        with form.showing_refusals():
            terms = form.cleaned_data
            if called and terms["period"].name == name:
                terms = terms | dict(called) | form.edited()
            return redirect(rounds.set_round(actor=access.user, **terms).path)
    lead = "Until the deadline, requests for the quarter’s hours are collected, to be decided together into its plan."
    return ask(request, form, title="Call a round", submit="Save", back=address("requests"), lead=lead)


@form_page
def round_detail(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    called, filters = get_object_or_404(Round.objects.select_related("period", "plan"), pk=pk), FilterBar(request)
    tallies = rounds.round_totals(called, access.tree)
    cluster = filters.one_cluster(max(tallies, key=lambda each: each.open_requests).cluster.name if tallies else "")
    tally = next(each for each in tallies if each.cluster == cluster)
    fill = filters.choice("fill", "Fill in", FILLS) if access.is_leader and tally.open_requests else ""
    found = called.requests.filter(cluster=cluster).exclude(state="withdrawn").select_related("project", "requester")
    sheet = numbered_page(request, found.order_by("project__path", "pk"))
    outlooks, share = (
        Outlooks(access.tree, periods.current_period(), cluster),
        min(1, tally.free / max(1, tally.undecided)),
    )
    lines = [
        GrantRow(
            each, outlooks[each.project_id], request.POST.get(f"grant-{each.pk}", _filled(each, fill, share)).strip()
        )
        for each in sheet
    ]
    error = ""
    if request.method == "POST":
        access.require_leader()
        try:
            amounts = _amounts(request, lines)
            if "HX-Request" not in request.headers:
                rounds.decide_round(actor=access.user, called=called, amounts=amounts, reason=_reason(request))
                messages.success(request, f"{len(amounts):,} decided. What was granted is in the round’s draft.")
                return redirect(address("round", pk, cluster=cluster))
        except Forbidden:
            raise
        except Refusal as refusal:
            error = "" if "HX-Request" in request.headers else str(refusal)
    grants = Counter[int]()
    for line in lines:
        grants[line.asked.project_id] += (_typed(line) or 0) if line.asked.state == "open" else 0
    left = rounds.free_after(called, access, cluster, +grants) if access.is_leader and grants.total() else tally.free
    left_out = [] if called.period.has_ended else rounds.left_out(called, access.tree, cluster)
    context = {
        "left_out": left_out[:LEFT_OUT_SHOWN],
        "left_out_count": len(left_out),
        "left_out_gpu_seconds": sum(held for _, held in left_out),
        "title": f"Round for {called.period}",
        "crumbs": [Link("Requests", address("requests"))],
        "filters": filters,
        "round": called,
        "tallies": [(each, _segments(each)) for each in tallies],
        "tally": tally,
        "sheet": sheet,
        "lines": lines,
        "may_decide": access.is_leader and any(line.asked.state == "open" for line in lines),
        "typed": grants.total(),
        "left": left,
        "over": -left,
        "error": error,
        "reason": _reason(request),
    }
    return TemplateResponse(request, "rounds/round.html", context)


def _reason(request: HttpRequest) -> str:
    return request.POST.get("reason", "").replace("\0", "")[:500]


def _filled(asked: BudgetRequest, fill: str, share: float) -> str:
    if not fill:
        return ""
    return exact_hours(asked.amount if fill == "full" or share == 1 else int(asked.amount * share) // HOUR_S * HOUR_S)


def _typed(line: GrantRow) -> int | None:
    try:
        return parse_quantity(line.text) if line.text else None
    except Refusal as refusal:
        line.error = str(refusal)
        return None


def _amounts(request: HttpRequest, lines: list[GrantRow]) -> dict[int, int]:
    sent = {name for name in request.POST if name.startswith("grant-") and request.POST[name]}
    if sent - {f"grant-{line.asked.pk}" for line in lines}:
        raise Refusal("The list has changed since you opened it. Check the amounts, and decide again.")
    amounts = {line.asked.pk: _typed(line) for line in lines if f"grant-{line.asked.pk}" in sent}
    if any(line.error for line in lines):
        raise Refusal("See what is marked below.")
    return {pk: amount for pk, amount in amounts.items() if amount is not None}


def _segments(tally: rounds.RoundTotals) -> list[bars.Segment]:
    fitting = min(tally.undecided, tally.free)
    parts = [
        ("Planned", "protected", tally.planned),
        ("Asked, and fits", "preemptible", fitting),
        ("Asked, beyond capacity", "bad", tally.undecided - fitting),
        ("Free", "idle", tally.free - fitting),
    ]
    return bars.of_hours(parts)
