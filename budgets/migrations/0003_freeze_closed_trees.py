from typing import Any

from django.conf import settings
from django.db import migrations
from django.db.models import Max


def freeze_closed_trees(apps: Any, schema_editor: Any) -> None:
    """Each closed period keeps the tree and the time zone in which it is shown."""
    accounts, places, entries, periods, frozen = (
        apps.get_model("budgets", name).objects
        for name in ("Account", "FormerPlace", "LedgerEntry", "Period", "FrozenPeriod")
    )
    rows = list(accounts.order_by("pk").values_list("pk", "parent", "name", "is_project", "is_archived"))
    last_entry_id = entries.aggregate(pk=Max("pk", default=0))["pk"]
    closed = periods.filter(closed_at__isnull=False)
    for period in closed:
        changes = places.filter(until__gte=period.ends_at).order_by("-pk").values_list("account", "parent", "name")
        former = {pk: place for pk, *place in changes}
        tree = [[pk, *former.get(pk, (parent_id, name)), *flags] for pk, parent_id, name, *flags in rows]
        frozen.create(period=period, accounts=tree, last_entry_id=last_entry_id)
    closed.update(closed_in_zone=settings.TIME_ZONE)
    schema_editor.connection.check_constraints(["budgets_frozenperiod"])


class Migration(migrations.Migration):
    dependencies = [("budgets", "0002_former_terms_and_frozen_periods")]

    operations = [migrations.RunPython(freeze_closed_trees)]
