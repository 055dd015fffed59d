from rest_framework import serializers

from portal.api.common.fields import AccountField, Input
from portal.models import GroupMapping


class GroupMappingSerializer(serializers.ModelSerializer[GroupMapping]):
    account = AccountField(allow_null=True)

    class Meta:
        model = GroupMapping
        fields = ["id", "group", "grant", "account"]


class NewGroupMappingSerializer(Input):
    group = serializers.CharField(max_length=300, help_text="Exactly as the provider reports it.")
    grant = serializers.ChoiceField(GroupMapping.Grant.values)
    account = AccountField(required=False, help_text="For members and managers.")
