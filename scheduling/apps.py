from typing import Any

from django.apps import AppConfig
from django.db import connection
from django.db.models.signals import post_migrate


class SchedulingConfig(AppConfig):
    name = "scheduling"

    def ready(self) -> None:
        post_migrate.connect(_forget_digests, sender=self)


def _forget_digests(sender: AppConfig, **_: Any) -> None:
    """They are pickles, which another version may have made, or which came out of a backup."""
    digests = sender.get_model("Digest")
    if digests._meta.db_table in connection.introspection.table_names():
        digests._default_manager.all().delete()
