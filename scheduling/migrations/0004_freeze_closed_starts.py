from typing import Any
from collections import Counter, defaultdict

from django.db import migrations


def freeze_closed_starts(apps: Any, schema_editor: Any) -> None:
    attempts, frozen = (apps.get_model("scheduling", name) for name in ("Attempt", "FrozenStarts"))
    fields = ("cluster", "job__project", "queued_at", "started_at", "ended_at", "outcome", "idle_gpu_seconds")
    for period in apps.get_model("budgets", "Period").objects.filter(closed_at__isnull=False):
        begun = attempts.objects.filter(started_at__gte=period.starts_at, started_at__lt=period.ends_at)
        sums: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        for cluster, project, queued_at, started_at, ended_at, outcome, idle in begun.values_list(*fields).iterator():
            sums[cluster, project].update(
                starts=1,
                waited_s=round((started_at - queued_at).total_seconds()),
                preempted=int(outcome == "preempted" and ended_at is not None),
                failed=int(outcome in ("failed", "lost")),
                idle_gpu_seconds=idle,
            )
        frozen.objects.bulk_create(
            frozen(period=period, cluster_id=cluster, project_id=project, **figures)
            for (cluster, project), figures in sums.items()
        )


def note_pauses(apps: Any, schema_editor: Any) -> None:
    """The hours before the last metering have been charged, so a pause counts from there."""
    for cluster in apps.get_model("scheduling", "Cluster").objects.exclude(pause_reason=""):
        cluster.halts.create(began_at=cluster.metered_until)
    schema_editor.connection.check_constraints(["scheduling_frozenstarts", "scheduling_halt"])


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0003_node_sizes_halts_and_frozen_starts")]

    operations = [migrations.RunPython(freeze_closed_starts), migrations.RunPython(note_pauses)]
