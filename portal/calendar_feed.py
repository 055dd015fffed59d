"""A cluster's windows as an iCalendar feed. Calendar programs cannot sign in, so its address holds a key."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import icalendar
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core import signing
from django.db import transaction
from django.db.models import F
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.views.decorators.http import require_safe

from budgets import audit, clock
from budgets.models import User
from portal.auth import oidc_expiry
from scheduling.clusters.window_descriptions import purpose
from scheduling.clusters.window_occurrences import windows_during
from scheduling.models import Cluster

PAST, AHEAD = timedelta(days=14), timedelta(days=183)


def path_for(user: User, cluster: Cluster) -> str:
    """It shows nothing but windows, and works until the person replaces their links or is deactivated."""
    return reverse("calendar-feed", args=[cluster.name, _signer().sign(_identity(user))])


@transaction.atomic
def replace_links(*, actor: User) -> None:
    """End the actor's links to the calendars of all clusters. `path_for` then gives new ones."""
    User.objects.filter(pk=actor.pk).update(calendar_resets=F("calendar_resets") + 1)
    audit.record(actor, "user.change", actor.username, after={"calendar_links": "replaced"})


@login_not_required
@require_safe
def feed(request: HttpRequest, name: str, key: str) -> HttpResponse:
    try:
        identity = _signer().unsign(key)
    except signing.BadSignature:
        raise Http404 from None
    user = get_object_or_404(User, pk=identity.partition("-")[0], is_active=True)
    if identity != _identity(user) or oidc_expiry.has_lapsed(user, oidc_expiry.UNATTENDED):
        raise Http404
    calendar = _calendar(get_object_or_404(Cluster, name=name))
    return HttpResponse(calendar.to_ical(), content_type="text/calendar; charset=utf-8")


def _calendar(cluster: Cluster) -> icalendar.Calendar:
    """Each occurrence is an event in UTC, so that no program has to agree with us on a rule or on a clock change."""
    now, calendar = clock.now(), icalendar.Calendar()
    calendar.add("version", "2.0")
    calendar.add("prodid", "-//Tranche//Windows//EN")
    calendar.add("x-wr-calname", f"Windows on {cluster}")
    events: dict[str, icalendar.Event] = {}
    for window, opens, closes in windows_during(cluster, now - PAST, now + AHEAD):
        # An edited window keeps its events' names, so that they move instead of doubling.
        day = f"-{opens.astimezone(ZoneInfo(window.time_zone)):%Y%m%d}" if window.recurrence else ""
        uid = f"{cluster.first_name}-{window.original_id or window.pk}{day}@{settings.PUBLIC_URL.hostname or 'tranche'}"
        events[uid] = event = icalendar.Event()
        for field, value in [
            ("uid", uid),
            ("dtstamp", window.valid_from),
            ("dtstart", opens),
            ("dtend", closes),
            ("summary", f"{cluster}: {window}"),
            ("description", purpose(window)),
            ("transp", "TRANSPARENT"),
        ]:
            event.add(field, value)
    for event in events.values():
        calendar.add_component(event)
    return calendar


def _identity(user: User) -> str:
    """Both counts only grow, so a change of either ends the links that were signed before it."""
    return f"{user.pk}-{user.departures + user.calendar_resets}"


def _signer() -> signing.Signer:
    return signing.Signer(salt="calendar-feed", sep=".")
