"""What a GPU-hour costs on each cluster."""

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.auth.authentication import actor
from portal.api.common.fields import ClusterField, Input
from portal.models import Price
from portal.reports.prices import remove_price, set_price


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


class PriceViewSet(mixins.ListModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet[Price]):
    """Prices turn charges into money in exports. Leadership sets and removes them."""

    queryset = Price.objects.select_related("cluster")
    serializer_class = PriceSerializer
    lookup_value_regex = r"\d{1,18}"

    @extend_schema(request=NewPriceSerializer, responses={200: PriceSerializer})
    def create(self, request: Request) -> Response:
        """It replaces a price that the cluster has from that same day."""
        return Response(PriceSerializer(set_price(actor=actor(request), **NewPriceSerializer.read(request))).data)

    def perform_destroy(self, instance: Price) -> None:
        remove_price(actor=actor(self.request), price=instance)
