"""Request and response bodies for the audit log."""

from rest_framework import serializers

from budgets.models import AuditEntry
from portal.api.common.fields import AccountField, Input, MomentField


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    actor = serializers.CharField(source="actor.username", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "action", "subject", "before", "after", "reason"]


class AuditQuerySerializer(Input):
    actor = serializers.CharField(required=False, help_text="A username.")
    action = serializers.CharField(required=False, help_text="Such as plan.publish, or plan for all of its kind.")
    account = AccountField(required=False)
    text = serializers.CharField(required=False, max_length=200, help_text="Found in the subject or the reason.")
    since = MomentField(required=False)
    before = MomentField(required=False)
