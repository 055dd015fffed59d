"""After the lab's time zone has changed, the use in quarters that are not closed moves to the days of the new zone."""

from collections.abc import Iterator
from datetime import datetime

from django.conf import settings

from budgets import clock, ledger
from budgets.models import Period
from budgets.periods import Calendar
from budgets.units import HOUR_S
from scheduling.accounting import rollups
from scheduling.accounting.charges import ChargeBatch, split_at
from scheduling.accounting.outside_use import charges as outside_charges
from scheduling.models import Cluster

REASON = "Moved to its day in the lab’s new time zone."


def recut_days(cluster: Cluster) -> None:
    """Does nothing while the zone is the one that the cluster was last metered in. The caller holds its lock."""
    if cluster.usage_zone == settings.TIME_ZONE:
        return
    batch = ChargeBatch(cluster)
    for period in Period.objects.filter(closed_at=None):
        if rollups.has_days_of_another_zone(cluster, period):
            rollups.rebuild_days(cluster, period)
            outside_charges.repost(cluster, period, REASON)
            for midnight in _midnights_inside_an_hour(period, batch.calendar):
                ledger.post([entry for pair in split_at(batch, midnight, REASON) for entry in pair])
                # The meter then cuts that hour's usage, and its charges for empty windows.
                cluster.metered_until = min(cluster.metered_until, midnight)
    cluster.usage_zone = settings.TIME_ZONE
    cluster.save(update_fields=["usage_zone", "metered_until"])


def _midnights_inside_an_hour(period: Period, calendar: Calendar) -> Iterator[datetime]:
    """Jobs are charged by the hour of UTC, so only a zone such as Asia/Kolkata has midnights that split a charge."""
    at_s, end_s = clock.epoch_s(period.starts_at), clock.epoch_s(min(period.ends_at, clock.now()))
    while (at_s := calendar.day_at(at_s).end_s) < end_s:
        if at_s % HOUR_S:
            yield clock.moment(at_s)
