"""API endpoints for the inbox, notification preferences and webhooks."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from notifications import messages, webhooks
from notifications.models import Notification, Webhook
from portal.api.auth.authentication import actor
from portal.api.common.idempotency import idempotent
from portal.api.notifications.serializers import (
    ChoicesSerializer,
    DeliverySerializer,
    NewWebhookSerializer,
    NotificationSerializer,
    PreferenceSerializer,
    ReadSerializer,
    WebhookSerializer,
)

RECENT_DELIVERIES = 100


class NotificationViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Notification]):
    """Your inbox."""

    queryset = Notification.objects.select_related("event")
    serializer_class = NotificationSerializer
    filterset_fields = ["is_read"]

    def filter_queryset(self, queryset: QuerySet[Notification, Any]) -> QuerySet[Notification, Any]:
        return super().filter_queryset(queryset.filter(user=actor(self.request)))

    @extend_schema(request=ReadSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def read(self, request: Request) -> Response:
        messages.mark_read(user=actor(request), **ReadSerializer.read(request))
        return Response(status=204)

    @extend_schema(responses=PreferenceSerializer(many=True))
    @action(detail=False, pagination_class=None, filter_backends=[])
    def preferences(self, request: Request) -> Response:
        return Response(PreferenceSerializer(messages.preferences_of(actor(request)), many=True).data)

    @extend_schema(request=ChoicesSerializer, responses=PreferenceSerializer(many=True))
    @preferences.mapping.patch
    def choose(self, request: Request) -> Response:
        chosen = ChoicesSerializer.read(request)["preferences"]
        choices = {each["topic"]: (each["in_inbox"], each["by_email"]) for each in chosen}
        messages.set_preferences(user=actor(request), choices=choices)
        return Response(PreferenceSerializer(messages.preferences_of(actor(request)), many=True).data)


class WebhookViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Webhook]):
    """For administrators."""

    queryset = Webhook.objects.select_related("account")
    serializer_class = WebhookSerializer

    def filter_queryset(self, queryset: QuerySet[Webhook, Any]) -> QuerySet[Webhook, Any]:
        Access(actor(self.request)).require_administrator()
        return queryset

    @extend_schema(request=NewWebhookSerializer, responses={201: WebhookSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        webhook = webhooks.add_webhook(actor=actor(request), **NewWebhookSerializer.read(request))
        return Response(WebhookSerializer(webhook).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        webhooks.remove_webhook(actor=actor(request), webhook=self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses={201: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Queue a test message."""
        delivery = webhooks.send_test(actor=actor(request), webhook=self.get_object())
        return Response(DeliverySerializer(delivery).data, 201)

    @extend_schema(responses=DeliverySerializer(many=True))
    @action(detail=True, pagination_class=None)
    def deliveries(self, request: Request, pk: str) -> Response:
        """The latest hundred."""
        found = self.get_object().deliveries.select_related("event").order_by("-pk")[:RECENT_DELIVERIES]
        return Response(DeliverySerializer(found, many=True).data)
