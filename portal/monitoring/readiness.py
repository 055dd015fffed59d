"""The checks behind /readyz. Their answers are public, so they name no address and no error."""

from django.db import DatabaseError, connection
from django.db.migrations.loader import MigrationLoader
from kombu.exceptions import OperationalError
from redis import RedisError

from portal.celery import app
from scheduling.cycle import watchdog
from scheduling.models import Cluster

OK, UNREACHABLE, NOT_MIGRATED = "ok", "unreachable", "not migrated"
TIMEOUT_S = 2


def is_migrated() -> bool:
    loader = MigrationLoader(connection)
    return set(loader.graph.nodes) <= set(loader.applied_migrations)


def database() -> str:
    try:
        return OK if is_migrated() else NOT_MIGRATED
    except DatabaseError:
        return UNREACHABLE


def cycles() -> str:
    """The state of the scheduling cycle on the cluster where it is worst."""
    if Cluster.objects.exclude(failing_since=None).exists():
        return "failing"
    return "overdue" if watchdog.overdue() else OK


def broker() -> str:
    with app.connection_for_write(transport_options={"socket_timeout": TIMEOUT_S}) as link:
        try:
            link.ensure_connection(max_retries=0)
        except (OperationalError, RedisError):
            return UNREACHABLE
    return OK
