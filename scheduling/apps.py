from typing import Any

from django.apps import AppConfig
from django.db import connection
from django.db.models.signals import post_migrate


class SchedulingConfig(AppConfig):
    name = "scheduling"

    def ready(self) -> None:
        post_migrate.connect(_clear_queue_status_cache, sender=self)


def _clear_queue_status_cache(sender: AppConfig, **_: Any) -> None:
    """It holds pickles, which another version may have made, or which came out of a backup."""
    cache = sender.get_model("QueueStatusCache")
    if cache._meta.db_table in connection.introspection.table_names():
        cache._default_manager.all().delete()
