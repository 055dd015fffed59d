from typing import Any

from django.apps import AppConfig
from django.db import connection
from django.db.models.signals import post_migrate, pre_migrate


class SchedulingConfig(AppConfig):
    name = "scheduling"

    def ready(self) -> None:
        from scheduling.cycle import change_tracking

        pre_migrate.connect(change_tracking.remove, sender=self)
        post_migrate.connect(change_tracking.install, sender=self)
        post_migrate.connect(_clear_queue_status_cache, sender=self)


def _clear_queue_status_cache(sender: AppConfig, **_: Any) -> None:
    """It holds pickles, which another version may have made, or which came out of a backup."""
    cache = sender.get_model("QueueStatusCache")
    if cache._meta.db_table in connection.introspection.table_names():
        cache._default_manager.all().delete()
