"""Release 0.1.0 booked a refund under the funding code of the moment of refunding, and one by hand on that day too.

In quarters that are not closed, pairs of new entries move each such refund to the charges that it reverses. A pair adds
up to nothing, so no balance changes.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.db import migrations
from django.utils import timezone

REASON = "Moved to the day and funding code of the charge."


def move_refunds(apps: Any, schema_editor: Any) -> None:
    model = apps.get_model("budgets", "LedgerEntry")
    use = model.objects.filter(kind__in=["charge", "refund"], job_id__isnull=False, budget__period__closed_at=None)
    of_refunded = use.filter(job_id__in=use.filter(gpu_seconds__gt=0).values("job_id")).order_by("job_id", "budget", "pk")
    moved = [
        model(
            **{field: getattr(refund, field) for field in ("budget_id", "kind", "job_id", "attempt_id", "actor_id")},
            gpu_seconds=sign * gpu_seconds,
            effective_at=place.effective_at,
            funding_code=place.funding_code,
            reason=REASON,
        )
        for _, entries in groupby(of_refunded.iterator(), attrgetter("job_id", "budget_id"))
        for refund, charge, gpu_seconds in _matches(entries)
        if _day_and_code(refund) != _day_and_code(charge)
        for place, sign in ((refund, -1), (charge, 1))
    ]
    model.objects.bulk_create(moved, batch_size=1000)


def _matches(entries: Iterable[Any]) -> Iterator[tuple[Any, Any, int]]:
    """Each refund with the charges that it reverses, the latest first, and how much of each."""
    standing: dict[Any, int] = {}
    for entry in entries:
        if (left := entry.gpu_seconds) < 0:
            standing[entry] = -left
            continue
        for charge in sorted(standing, key=attrgetter("effective_at", "pk"), reverse=True):
            if entry.attempt_id in (None, charge.attempt_id) and (part := min(left, standing[charge])):
                standing[charge] -= part
                left -= part
                yield entry, charge, part


def _day_and_code(entry: Any) -> tuple[object, str]:
    return timezone.localdate(entry.effective_at), entry.funding_code


class Migration(migrations.Migration):
    dependencies = [("budgets", "0006_planned_figures_from_the_ledger")]

    operations = [migrations.RunPython(move_refunds, migrations.RunPython.noop)]
