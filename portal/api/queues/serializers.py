from rest_framework import serializers

from portal.api.common.fields import AccountField, Input, Output
from portal.api.jobs.serializers import WaitingSerializer

MOST_WAITING = 1000


class QueueQuerySerializer(Input):
    account = AccountField(required=False)
    limit = serializers.IntegerField(default=MOST_WAITING, min_value=1, max_value=MOST_WAITING)
    offset = serializers.IntegerField(default=0, min_value=0, max_value=10**9)


class QueueSerializer(Output):
    next = serializers.URLField(allow_null=True)
    results = WaitingSerializer(many=True)


class ShareSerializer(Output):
    account = AccountField()
    rank = serializers.IntegerField(help_text="Among the accounts beside it. The first is served first.")
    score = serializers.FloatField(source="score.value", allow_null=True, help_text="1 is on pace. Null: no budget.")
    used_gpu_seconds = serializers.IntegerField(
        source="score.used_gpu_seconds", help_text="Halved for each day of age."
    )
    protected_gpu_seconds = serializers.IntegerField(source="score.protected_gpu_seconds", help_text="Not yet used.")
    entitled_gpu_seconds = serializers.IntegerField(source="score.entitled_gpu_seconds", help_text="Faded alike.")
    held_gpus = serializers.IntegerField(source="score.held_gpus")
    free_gpus = serializers.IntegerField(source="score.free_gpus")
    entitled_gpus = serializers.FloatField(source="score.entitled_gpus")
    explanation = serializers.CharField()
