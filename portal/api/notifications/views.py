"""A person's inbox and what they choose to get, and the lab's webhooks."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from budgets.access import Access
from notifications import messages, webhooks
from notifications.models import Delivery, Notification, Preference, Topic, Webhook
from portal.api.auth.authentication import actor
from portal.api.common.fields import MAX_ID, AccountField, Input
from portal.api.common.idempotency import idempotent

RECENT_DELIVERIES = 100


class NotificationSerializer(serializers.ModelSerializer[Notification]):
    topic = serializers.ChoiceField(Topic.values, source="event.topic")
    title = serializers.CharField(source="event.title")
    text = serializers.CharField(source="event.text")
    path = serializers.CharField(source="event.path")
    at = serializers.DateTimeField(source="event.at")

    class Meta:
        model = Notification
        fields = ["id", "topic", "title", "text", "path", "at", "is_read"]


class ReadSerializer(Input):
    ids = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=MAX_ID),
        required=False,
        max_length=1000,
        help_text="Left out: all.",
    )


class PreferenceSerializer(serializers.ModelSerializer[Preference]):
    class Meta:
        model = Preference
        fields = ["topic", "in_inbox", "by_email"]


class ChoiceSerializer(Input):
    topic = serializers.ChoiceField(Topic.values)
    in_inbox = serializers.BooleanField()
    by_email = serializers.BooleanField()


class ChoicesSerializer(Input):
    preferences = serializers.ListField(child=ChoiceSerializer(), max_length=100)


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    account = AccountField()
    host = serializers.CharField()
    topics = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Webhook
        fields = ["id", "name", "host", "account", "topics"]


class NewWebhookSerializer(Input):
    name = serializers.CharField(max_length=100)
    url = serializers.CharField(max_length=1000, help_text="It is never shown again.")
    account = AccountField(default="")
    topics = serializers.ListField(child=serializers.ChoiceField(Topic.values), max_length=100)


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    title = serializers.CharField(source="event.title")

    class Meta:
        model = Delivery
        fields = ["id", "title", "state", "attempts", "due_at", "error"]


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
        messages.choose(
            user=actor(request), choices={each["topic"]: (each["in_inbox"], each["by_email"]) for each in chosen}
        )
        return Response(PreferenceSerializer(messages.preferences_of(actor(request)), many=True).data)


class WebhookViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Webhook]):
    """For administrators."""

    queryset = Webhook.objects.select_related("account")
    serializer_class = WebhookSerializer
    lookup_value_regex = r"\d{1,18}"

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
        return Response(
            DeliverySerializer(webhooks.send_test(actor=actor(request), webhook=self.get_object())).data, 201
        )

    @extend_schema(responses=DeliverySerializer(many=True))
    @action(detail=True, pagination_class=None)
    def deliveries(self, request: Request, pk: str) -> Response:
        """The latest hundred."""
        found = self.get_object().deliveries.select_related("event").order_by("-pk")[:RECENT_DELIVERIES]
        return Response(DeliverySerializer(found, many=True).data)
