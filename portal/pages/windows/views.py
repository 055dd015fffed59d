"""Pages for calendar windows."""

from datetime import date, timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets import clock, periods
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from governance.plans import edits
from governance.plans.window_preview import costs_of, preview
from portal import calendar_feed
from portal.pages.common.filters import FilterBar
from portal.pages.common.forms import render_form
from portal.pages.common.navigation import Link, address, cluster_frame, public_url
from portal.pages.common.page import form_page, page
from portal.pages.plans.forms import PlannedForm
from portal.pages.windows.calendar_layout import days_of, tone_of_window
from portal.pages.windows.forms import WindowForm, initial_for
from scheduling.clusters import window_descriptions
from scheduling.clusters.window_checks import CHECKED_FOR, FARTHEST
from scheduling.clusters.window_descriptions import in_words
from scheduling.clusters.window_occurrences import gpu_seconds_in, occurrences, windows_during, windows_of
from scheduling.models import Cluster, Window

WEEK = timedelta(days=7)


def may_edit(access: Access, window: Window) -> bool:
    return access.is_operator if window.kind == Window.Kind.MAINTENANCE else access.is_leader


@page
def calendar(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters, now = get_object_or_404(Cluster, name=name), FilterBar(request), clock.now()
    today = timezone.localdate(now)
    is_week = filters.choice("view", "View", [("week", "Week"), ("quarter", "Quarter")], "week") == "week"
    if is_week:
        first = _monday(filters.day("day", "Week of", today) or today)
        count = 7
    else:
        period = filters.period()
        first = _monday(timezone.localdate(period.starts_at))
        count = (_monday(timezone.localdate(period.ends_at - timedelta(seconds=1))) + WEEK - first).days
    spans = windows_during(cluster, clock.start_of_day(first), clock.start_of_day(first + timedelta(days=count)))
    days = days_of(first, count, spans, today)
    plannable = periods.plannable_periods()
    coming: list[dict[str, Any]] = []
    for window in windows_of(cluster, now, now + FARTHEST):
        if not window.cancelled_at and (span := next(occurrences(window, now, now + FARTHEST + CHECKED_FOR), None)):
            coming.append(
                {
                    "window": window,
                    "tone": tone_of_window(window),
                    "purpose": window_descriptions.purpose(window),
                    "times": window_descriptions.times(window),
                    "opens": span[0],
                    "is_open": span[0] <= now,
                    "costs": costs_of(window, plannable),
                    "first_gpu_seconds": gpu_seconds_in(window, *span),
                    "may_edit": may_edit(access, window),
                }
            )
    context = cluster_frame(request.path, cluster) | {
        "filters": filters,
        "is_week": is_week,
        "today": today,
        "days": days,
        "weeks": [days[start : start + 7] for start in range(0, count, 7)],
        "earlier": (first - WEEK).isoformat(),
        "later": (first + WEEK).isoformat(),
        "coming": sorted(coming, key=lambda each: each["opens"]),
        "may_add": access.is_leader or access.is_operator,
        "feed_url": public_url(request) + calendar_feed.path_for(access.user, cluster),
    }
    return TemplateResponse(request, "windows/calendar.html", context)


def _monday(day: date) -> date:
    return day - timedelta(days=day.weekday())


@form_page
def edit_window(request: HttpRequest, access: Access, name: str, pk: int | None = None) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=name)
    old = _editable(access, cluster, pk) if pk else None
    if not (access.is_leader or access.is_operator):
        raise Forbidden("Windows are opened by leadership, and maintenance by operators. You can ask for one.")
    day = FilterBar(request).day("day", "Day") or timezone.localdate(clock.now()) + timedelta(days=1)
    initial = initial_for(old) if old else {"starts_at": f"{day}T09:00", "ends_at": f"{day}T18:00"}
    form, back = WindowForm.of(request, initial=initial), address("calendar", name)
    form.offer_to(access)
    form.plan_for(request)
    if "HX-Request" in request.headers:
        return TemplateResponse(request, "windows/preview.html", _previewed(form, cluster, access, old))
    if form.is_valid():
        with form.showing_refusals():
            window = form.window(cluster, access)
            return form.commit(request, access, f"Window “{window}” on {cluster}", [edits.window(window, old)], back)
    context = {
        "title": f"Edit “{old}”" if old else "New window",
        "crumbs": [Link(cluster.name, address("cluster", name)), Link("Calendar", back)],
        "form": form,
        "back": back,
        "old": old,
        "cluster": cluster,
        "zones": _zones(),
    }
    return TemplateResponse(request, "windows/window.html", context)


@form_page
def cancel_window(request: HttpRequest, access: Access, name: str, pk: int) -> HttpResponse:
    window, form = _editable(access, get_object_or_404(Cluster, name=name), pk), PlannedForm.of(request)
    form.plan_for(request)
    title, back = f"Cancel “{window}” on {name}", address("calendar", name)
    if form.is_valid():
        with form.showing_refusals():
            return form.commit(request, access, title, [edits.no_window(window)], back)
    lead = f"{in_words(window)}. What has passed stays on record, with its charges."
    return render_form(request, form, title=title, submit="Cancel the window", back=back, lead=lead)


def _editable(access: Access, cluster: Cluster, pk: int) -> Window:
    window = get_object_or_404(cluster.windows, pk=pk)
    if not may_edit(access, window):
        raise Forbidden("Windows are changed by leadership, and maintenance by operators.")
    if window.cancelled_at:
        raise Conflict(f"“{window}” has been changed or cancelled since the page was shown. Open the calendar again.")
    return window


def _previewed(form: WindowForm, cluster: Cluster, access: Access, old: Window | None) -> dict[str, Any]:
    form.fields["name"].required = False
    if not form.is_valid():
        name, errors = next(iter(form.errors.items()))
        return {"hint": f"{form[name].label}: {errors[0]}"}
    form.cleaned_data["name"] = form.cleaned_data["name"] or "The window"
    try:
        return {"preview": preview(edits.window(form.window(cluster, access), old).change, access)}
    except Refusal as refusal:
        return {"hint": str(refusal)}


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
