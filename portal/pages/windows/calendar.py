"""A cluster's windows, by week and by quarter."""

from datetime import date, timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.utils import timezone

from budgets import clock, periods
from budgets.access import Access
from governance.plans.window_preview import costs_of
from portal import calendar_feed
from portal.pages.common.filters import Filters
from portal.pages.common.navigation import cluster_frame, public_url
from portal.pages.common.page import page
from portal.pages.windows.drawing import days_of, tone_of_window
from scheduling.accounting.rollups import midnight
from scheduling.clusters import window_descriptions
from scheduling.clusters.window_occurrences import gpu_seconds_in, occurrences, windows_during, windows_of
from scheduling.clusters.windows import CHECKED_FOR, FARTHEST
from scheduling.models import Cluster, Window

WEEK = timedelta(days=7)


def may_edit(access: Access, window: Window) -> bool:
    return access.is_operator if window.kind == Window.Kind.MAINTENANCE else access.is_leader


@page
def calendar(request: HttpRequest, access: Access, name: str) -> HttpResponse:
    cluster, filters, now = get_object_or_404(Cluster, name=name), Filters(request), clock.now()
    today = timezone.localdate(now)
    is_week = filters.choice("view", "View", [("week", "Week"), ("quarter", "Quarter")], "week") == "week"
    if is_week:
        first = _monday(filters.day("day", "Week of", today) or today)
        count = 7
    else:
        period = filters.period()
        first = _monday(timezone.localdate(period.starts_at))
        count = (_monday(timezone.localdate(period.ends_at - timedelta(seconds=1))) + WEEK - first).days
    days = days_of(
        first, count, windows_during(cluster, midnight(first), midnight(first + timedelta(days=count))), today
    )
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
