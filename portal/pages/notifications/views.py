"""Pages for the inbox, notification preferences and webhooks."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from governance.requests.decisions import waiting_for
from notifications import webhooks
from notifications.messages import mark_read, preferences_of, set_preferences
from notifications.models import Delivery, Topic, Webhook
from portal.pages.common.filters import is_id
from portal.pages.common.forms import Form
from portal.pages.common.navigation import Link, address, integrations_frame
from portal.pages.common.page import action, form_page, page
from portal.pages.common.pagination import newest_first
from portal.pages.common.stale_forms import EditForm

DELIVERIES_SHOWN = 20
WAITING_SHOWN = 20


class PreferencesForm(EditForm):
    inbox = forms.MultipleChoiceField(choices=Topic.choices, required=False)
    email = forms.MultipleChoiceField(choices=Topic.choices, required=False)


class WebhookForm(Form):
    name = forms.CharField(max_length=100)
    url = forms.CharField(
        label="Address", max_length=1000, help_text="Of an incoming webhook. It is never shown again."
    )
    account = forms.TypedChoiceField(label="About", help_text="It gets the events of this account and of all below it.")
    topics = forms.MultipleChoiceField(choices=Topic.choices, initial=Topic.values, widget=forms.CheckboxSelectMultiple)


@page
def inbox(request: HttpRequest, access: Access) -> HttpResponse:
    waiting = waiting_for(access)
    context = {
        "title": "Inbox",
        "waiting": waiting.select_related("requester", "project", "cluster").order_by("pk")[:WAITING_SHOWN],
        "waiting_count": waiting.count(),
        **access.user.notifications.filter(is_read=False).aggregate(unread=Count("*"), newest_unread=Max("pk")),
        "page_obj": newest_first(request, access.user.notifications.select_related("event")),
        "refresh_s": 15,
    }
    return TemplateResponse(request, "notifications/inbox.html", context)


@page
def follow(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    notification = get_object_or_404(access.user.notifications, pk=pk)
    mark_read(user=access.user, ids=[pk])
    return redirect(notification.event.path)


@action
def read_all(request: HttpRequest, access: Access) -> HttpResponse:
    """Mark the notifications that the page showed as read. One that has come since stays unread."""
    unread, newest = access.user.notifications.filter(is_read=False), request.POST.get("newest", "")
    shown = unread.filter(pk__lte=int(newest)) if is_id(newest) else unread
    mark_read(user=access.user, ids=list(shown.values_list("pk", flat=True)))
    return redirect("inbox")


@form_page
def preferences(request: HttpRequest, access: Access) -> HttpResponse:
    stored = preferences_of(access.user)
    initial = {
        "inbox": [each.topic for each in stored if each.in_inbox],
        "email": [each.topic for each in stored if each.by_email],
    }
    form = PreferencesForm.of(request, initial=initial)
    if form.is_valid():
        in_inbox, by_email = form.with_ticks_applied("inbox"), form.with_ticks_applied("email")
        choices = {topic: (topic in in_inbox, topic in by_email) for topic in Topic.values}
        set_preferences(user=access.user, choices=choices)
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


@form_page
def webhook_list(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_administrator()
    form = WebhookForm.of(request)
    form.offer_rows("account", access.tree.in_order)
    if form.is_valid():
        with form.showing_refusals():
            webhooks.add_webhook(actor=access.user, **form.cleaned_data)
            return redirect("webhooks")
    context = integrations_frame(request) | {
        "form": form,
        "webhooks": Webhook.objects.select_related("account").order_by("pk"),
        "deliveries": Delivery.objects.select_related("event", "user", "webhook").order_by("-pk")[:DELIVERIES_SHOWN],
        "sends_email": settings.SENDS_EMAIL,
        "refresh_s": 5,
    }
    return TemplateResponse(request, "notifications/webhooks.html", context)


@action
def test_webhook(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    webhooks.send_test(actor=access.user, webhook=get_object_or_404(Webhook, pk=pk))
    messages.success(request, "A test message is on its way.")
    return redirect("webhooks")


@action
def remove_webhook(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    webhooks.remove_webhook(actor=access.user, webhook=get_object_or_404(Webhook, pk=pk))
    return redirect("webhooks")
