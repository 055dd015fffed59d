from rest_framework import serializers

from portal import search
from portal.api.common.fields import Input, Output


class SearchQuerySerializer(Input):
    q = serializers.CharField(max_length=search.MAX_LENGTH)


class HitSerializer(Output):
    kind = serializers.ChoiceField(["job", "person", "project", "programme", "cluster", "node"])
    title = serializers.CharField()
    detail = serializers.CharField()
    path = serializers.CharField(help_text="Of its page.")
    is_exact = serializers.BooleanField()
