from rest_framework import serializers

from budgets.models import AuditEntry


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    actor = serializers.CharField(source="actor.username", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor", "action", "subject", "before", "after", "reason"]
