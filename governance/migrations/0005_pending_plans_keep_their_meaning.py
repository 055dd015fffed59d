"""Drafts and scheduled plans of release 0.1.0 go on doing what they showed.

Their figures held carried hours and loans, which figures leave out, and a parent's change went to its reserve.
"""

from collections import Counter
from typing import Any

from django.db import migrations


def keep_meaning(apps: Any, schema_editor: Any) -> None:
    lines = apps.get_model("governance", "Change").objects.filter(kind="hours", plan__state__in=["draft", "scheduled"])
    lines.filter(account__is_project=False).update(to_reserve=True)
    for cluster_id, period_id in set(lines.values_list("cluster", "plan__period")):
        held, extra = _held_and_extra(apps, cluster_id, period_id)
        for line in lines.filter(cluster=cluster_id, plan__period=period_id):
            # A line that was written before those hours came has left them out already.
            if (on_top := extra[line.account_id]) and line.before in (None, held[line.account_id]):
                line.before, line.after = (None if each is None else max(0, each - on_top) for each in (line.before, line.after))
                line.save(update_fields=["before", "after"])


def _held_and_extra(apps: Any, cluster_id: int, period_id: int) -> tuple[Counter[int], Counter[int]]:
    """By account, with all below it."""
    parents = dict(apps.get_model("budgets", "Account").objects.values_list("pk", "parent"))
    held, extra = Counter[int](), Counter[int]()

    def add(totals: Counter[int], account_id: int | None, gpu_seconds: int) -> None:
        while account_id is not None:
            totals[account_id] += gpu_seconds
            account_id = parents[account_id]

    on = {"cluster": cluster_id, "period": period_id}
    budgets = apps.get_model("budgets", "Budget").objects.filter(**on)
    for row in budgets.values_list("account", "own_gpu_seconds"):
        add(held, *row)
    carried = apps.get_model("budgets", "LedgerEntry").objects.filter(kind="carry-in", budget__in=budgets)
    for row in carried.values_list("budget__account", "gpu_seconds"):
        add(extra, *row)
    for each in apps.get_model("governance", "Movement").objects.filter(kind__in=["loan", "top-up"], **on):
        add(extra, each.target_id, each.gpu_seconds - each.returned_gpu_seconds)
        if each.kind == "loan":
            add(extra, each.source_id, each.returned_gpu_seconds - each.gpu_seconds)
    return held, extra


class Migration(migrations.Migration):
    dependencies = [("governance", "0004_freeze_closed_endings")]

    operations = [migrations.RunPython(keep_meaning, migrations.RunPython.noop)]
