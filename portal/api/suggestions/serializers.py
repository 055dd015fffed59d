from rest_framework import serializers

from governance.plans.drafts import MAX_CHANGES
from planning.suggestions import RESERVE_PERCENT
from portal.api.common.fields import AccountField, ClusterField, GpuHoursField, Input, Output, PeriodField
from portal.api.trials.serializers import PlanField


class SuggestionRuleSerializer(Input):
    account = AccountField()
    gpu_hours = GpuHoursField()


class SuggestionQuerySerializer(Input):
    period = PeriodField()
    cluster = ClusterField()
    account = AccountField(required=False, help_text="The lab or a programme; left out, the first that you manage.")
    floor_gpu_hours = GpuHoursField(default=0, help_text="For every project.")
    floors = serializers.ListField(child=SuggestionRuleSerializer(), default=list, max_length=MAX_CHANGES)
    locks = serializers.ListField(child=SuggestionRuleSerializer(), default=list, max_length=MAX_CHANGES)
    reserve_percent = serializers.IntegerField(default=RESERVE_PERCENT, help_text="Left unallocated.")
    keep_totals = serializers.BooleanField(default=True, help_text="A programme whose total is set counts as locked.")


class SuggestedDraftSerializer(SuggestionQuerySerializer):
    plan = PlanField(required=False, help_text="The draft to put it into; left out, a new one.")


class SuggestedLineSerializer(Output):
    account = AccountField()
    before_gpu_seconds = serializers.IntegerField()
    gpu_seconds = serializers.IntegerField()
    reason = serializers.CharField()


class SuggestionSerializer(Output):
    whole_gpu_seconds = serializers.IntegerField(help_text="All that there is to divide.")
    unallocated_gpu_seconds = serializers.IntegerField()
    use_since = serializers.DateTimeField(source="recent_use.since", allow_null=True)
    use_until = serializers.DateTimeField(source="recent_use.until", allow_null=True)
    lines = SuggestedLineSerializer(many=True)
