from typing import Any

from django.db import migrations
from django.db.models import Q


def freeze_closed_endings(apps: Any, schema_editor: Any) -> None:
    attempts, movements = apps.get_model("scheduling", "Attempt"), apps.get_model("governance", "Movement")
    for closing in apps.get_model("governance", "Closing").objects.select_related("period"):
        edge = closing.period.ends_at
        across = attempts.objects.filter(Q(ended_at=None) | Q(ended_at__gt=edge), charged_from__lt=edge)
        ended = movements.objects.filter(period=closing.period, ends_at__isnull=False).order_by("pk")
        closing.split_attempts = across.count()
        closing.endings = [list(row) for row in ended.values_list("pk", "returned_gpu_seconds", "debt_gpu_seconds")]
        closing.save(update_fields=["split_attempts", "endings"])


class Migration(migrations.Migration):
    dependencies = [("governance", "0003_frozen_endings_and_window_refunds")]

    operations = [migrations.RunPython(freeze_closed_endings)]
