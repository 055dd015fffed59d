from rest_framework import serializers

from portal.api.budgets.serializers import PaceQuerySerializer
from portal.api.common.fields import AccountField, ClusterField, Input, Output
from portal.models import Price


class ExportSerializer(Output):
    name = serializers.CharField()
    about = serializers.CharField()


class ExportQuerySerializer(PaceQuerySerializer):
    account = AccountField(default="", help_text="A path, for that account and all below it. The lab if left out.")


class PriceSerializer(serializers.ModelSerializer[Price]):
    cluster = serializers.CharField()

    class Meta:
        model = Price
        fields = ["id", "cluster", "starts_on", "per_gpu_hour", "currency"]


class NewPriceSerializer(Input):
    cluster = ClusterField()
    starts_on = serializers.DateField(help_text="A local day. The price holds until the cluster's next one.")
    per_gpu_hour = serializers.DecimalField(max_digits=12, decimal_places=4)
    currency = serializers.CharField(max_length=3, help_text="A code such as USD. All prices share it.")
