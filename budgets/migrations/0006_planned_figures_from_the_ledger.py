"""A project's planned figure is what it held, without carried hours, loans and top-ups, after its last plan."""

from collections import Counter
from typing import Any

from django.db import migrations

PLAN = "Plan "
LASTING = (PLAN, "Transfer: ", "Given back: ")


def read_planned_figures(apps: Any, schema_editor: Any) -> None:
    entries = apps.get_model("budgets", "LedgerEntry").objects.filter(
        kind__in=["grant", "transfer"], budget__account__is_project=True
    )
    held, planned = Counter[int](), {}
    for budget_id, gpu_seconds, reason in entries.order_by("pk").values_list("budget", "gpu_seconds", "reason"):
        if reason.startswith(LASTING):
            held[budget_id] += gpu_seconds
        if reason.startswith(PLAN):
            planned[budget_id] = max(0, held[budget_id])
    model = apps.get_model("budgets", "Budget")
    budgets = [model(pk=pk, planned_gpu_seconds=figure) for pk, figure in planned.items()]
    model.objects.bulk_update(budgets, ["planned_gpu_seconds"], batch_size=200)


class Migration(migrations.Migration):
    dependencies = [("budgets", "0005_planned_figures")]

    operations = [migrations.RunPython(read_planned_figures, migrations.RunPython.noop)]
