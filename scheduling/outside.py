"""Charging work that Tranche did not start."""

from collections.abc import Sequence

from django.db import transaction

from launchers.protocol import Use
from scheduling import feed
from scheduling.models import Cluster


@transaction.atomic
def report(cluster: Cluster, *, epoch: int, uses: Sequence[Use]) -> None:
    cluster.lock()
    feed.require_lease(cluster, epoch)
    if uses:
        raise NotImplementedError
