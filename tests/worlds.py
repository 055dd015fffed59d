"""Living through the same time more than once, to compare the outcomes."""

import uuid
from contextlib import contextmanager

from django.db import transaction

from budgets import clock
from scheduling.models import Cluster


@contextmanager
def undone(lab):
    """Afterwards the database and the clock are as they were."""
    began_at = clock.now()
    with transaction.atomic():
        # What a process remembers of a cluster is kept under its identity.
        Cluster.objects.filter(pk=lab.cluster.pk).update(identity=uuid.uuid4())
        lab.cluster.refresh_from_db()
        yield
        transaction.set_rollback(True)
    lab.traveller.move_to(began_at)
    lab.cluster.refresh_from_db()
