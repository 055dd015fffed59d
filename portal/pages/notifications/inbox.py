"""A person's inbox, and what they choose to get."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from governance.requests.decisions import waiting_for
from notifications import messages as telling
from notifications.models import Topic
from portal.pages.common.filters import newest_first
from portal.pages.common.navigation import Link, address
from portal.pages.common.page import action, form_page, page
from portal.pages.common.shown import EditForm

WAITING_SHOWN = 20


class PreferencesForm(EditForm):
    inbox = forms.MultipleChoiceField(choices=Topic.choices, required=False)
    email = forms.MultipleChoiceField(choices=Topic.choices, required=False)


@page
def inbox(request: HttpRequest, access: Access) -> HttpResponse:
    waiting = waiting_for(access)
    context = {
        "title": "Inbox",
        "waiting": waiting.select_related("requester", "project", "cluster").order_by("pk")[:WAITING_SHOWN],
        "waiting_count": waiting.count(),
        "unread": access.user.notifications.filter(is_read=False).count(),
        "sheet": newest_first(request, access.user.notifications.select_related("event")),
        "refresh_s": 15,
    }
    return TemplateResponse(request, "notifications/inbox.html", context)


@page
def follow(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    notification = get_object_or_404(access.user.notifications, pk=pk)
    telling.mark_read(user=access.user, ids=[pk])
    return redirect(notification.event.path)


@action
def read_all(request: HttpRequest, access: Access) -> HttpResponse:
    telling.mark_read(user=access.user)
    return redirect("inbox")


@form_page
def preferences(request: HttpRequest, access: Access) -> HttpResponse:
    stored = telling.preferences_of(access.user)
    initial = {
        "inbox": [each.topic for each in stored if each.in_inbox],
        "email": [each.topic for each in stored if each.by_email],
    }
    form = PreferencesForm.of(request, initial=initial)
    if form.is_valid():
        in_inbox, by_email = form.with_ticks_applied("inbox"), form.with_ticks_applied("email")
        telling.choose(
            user=access.user, choices={topic: (topic in in_inbox, topic in by_email) for topic in Topic.values}
        )
        messages.success(request, "Your choices are saved.")
        return redirect("inbox")
    context = {
        "title": "What you get",
        "crumbs": [Link("Inbox", address("inbox"))],
        "form": form,
        "preferences": stored,
        "sends_email": settings.SENDS_EMAIL,
    }
    return TemplateResponse(request, "notifications/preferences.html", context)
