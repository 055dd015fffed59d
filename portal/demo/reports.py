"""The demo's prices, so that its exports show money."""

from datetime import date
from decimal import Decimal

from budgets.models import User
from portal.reports.prices import set_price
from scheduling.models import Cluster

USD_PER_GPU_HOUR = {"h100": "2.10", "b200": "3.80", "b300": "4.60"}


def set_prices(leader: User, starts_on: date) -> None:
    for cluster in Cluster.objects.all():
        price = Decimal(USD_PER_GPU_HOUR[cluster.name])
        set_price(actor=leader, cluster=cluster, starts_on=starts_on, per_gpu_hour=price, currency="USD")
