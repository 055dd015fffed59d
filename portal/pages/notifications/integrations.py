"""For administrators: webhooks, and the groups of single sign-on."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse

from budgets.access import Access
from budgets.models import Role
from notifications import webhooks
from notifications.models import Delivery, Topic, Webhook
from portal.auth import groups
from portal.models import GroupMapping
from portal.pages.common.filters import numbered_page
from portal.pages.common.forms import Form
from portal.pages.common.navigation import address, public_url, tabs
from portal.pages.common.page import action, form_page

DELIVERIES_SHOWN = 20


class WebhookForm(Form):
    name = forms.CharField(max_length=100)
    url = forms.CharField(
        label="Address", max_length=1000, help_text="Of an incoming webhook. It is never shown again."
    )
    account = forms.TypedChoiceField(label="About", help_text="It hears of this account and all below it.")
    topics = forms.MultipleChoiceField(choices=Topic.choices, initial=Topic.values, widget=forms.CheckboxSelectMultiple)


class GroupForm(Form):
    group = forms.CharField(max_length=300, help_text="Exactly as the provider reports it.")
    grant = forms.ChoiceField(label="Role", choices=GroupMapping.Grant.choices, initial=GroupMapping.Grant.MEMBER)
    account = forms.TypedChoiceField(help_text="For members and managers.")


@form_page
def webhook_list(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_administrator()
    form = WebhookForm.of(request)
    form.offer_rows("account", access.tree.in_order)
    if form.is_valid():
        with form.showing_refusals():
            webhooks.add_webhook(actor=access.user, **form.cleaned_data)
            return redirect("webhooks")
    context = _frame(request) | {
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


@form_page
def group_list(request: HttpRequest, access: Access) -> HttpResponse:
    access.require_administrator()
    form = GroupForm.of(request)
    form.offer_rows("account", access.tree.in_order)
    if form.is_valid():
        with form.showing_refusals():
            if form.cleaned_data["grant"] not in Role.Kind.values:
                del form.cleaned_data["account"]
            groups.map_group(actor=access.user, **form.cleaned_data)
            return redirect("groups")
    context = _frame(request) | {
        "form": form,
        "sheet": numbered_page(request, GroupMapping.objects.select_related("account")),
        "issuer": settings.OIDC_ISSUER,
        "callback_url": f"{public_url(request)}/sign-in/oidc/callback/",
    }
    return TemplateResponse(request, "notifications/groups.html", context)


@action
def remove_group(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    groups.unmap_group(actor=access.user, mapping=get_object_or_404(GroupMapping, pk=pk))
    return redirect("groups")


def _frame(request: HttpRequest) -> dict[str, object]:
    sections = [("Webhooks and e-mail", address("webhooks")), ("Single sign-on", address("groups"))]
    return {"title": "Integrations", "tabs": tabs(request.path, sections)}
