from rest_framework import serializers

from governance.sheets.figures import DECIMAL_MARKS
from portal.api.common.fields import Input, Output
from portal.api.plans.serializers import ChangeSerializer, PlanSerializer


class SheetSerializer(Input):
    file = serializers.FileField(required=False, help_text="XLSX or CSV, as a form upload.")
    csv = serializers.CharField(required=False, trim_whitespace=False, help_text="In place of a file, its text.")
    period = serializers.CharField(
        required=False, help_text="Left out, the one that the sheet names, or else the next."
    )
    title = serializers.CharField(required=False, max_length=200)
    sheet = serializers.CharField(default="", max_length=100, help_text="Its name, if several hold budgets.")
    decimal_mark = serializers.ChoiceField(list(DECIMAL_MARKS), default=None)
    dry_run = serializers.BooleanField(default=False, help_text="Only show the difference.")


class UploadSerializer(Output):
    period = serializers.CharField()
    plan = PlanSerializer(allow_null=True, help_text="Null after a dry run, or if nothing differs.")
    budgets = serializers.IntegerField(help_text="How many were read.")
    changes = ChangeSerializer(many=True)
    problems = serializers.ListField(child=serializers.CharField(), help_text="It cannot be published with any.")
    warnings = serializers.ListField(child=serializers.CharField(), source="all_warnings")
