from rest_framework import serializers

from notifications.models import Delivery, Notification, Preference, Topic, Webhook
from portal.api.common.fields import MAX_ID, AccountField, Input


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
