"""Reading the audit log: its filters, its entries in words, and its export."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, QuerySet
from django.http import StreamingHttpResponse

from budgets.models import Account, AuditEntry
from budgets.tree import Tree
from budgets.units import format_duration, format_gpu_hours

_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Difference:
    name: str
    before: str
    after: str
    """Either is empty where the entry has no such side."""


def entries(
    *,
    actor: str = "",
    action: str = "",
    account: Account | None = None,
    text: str = "",
    since: datetime | None = None,
    before: datetime | None = None,
) -> QuerySet[AuditEntry]:
    """An action such as `plan` finds `plan.publish` and its like. An account stands for all below it too."""
    found = AuditEntry.objects.select_related("actor")
    if actor:
        found = found.filter(actor__username__iexact=actor)
    if action:
        found = found.filter(Q(action=action) | Q(action__startswith=f"{action}."))
    if account:
        found = found.filter(account_id__in=[each.pk for each in Tree.load().subtree(account)])
    if text:
        found = found.filter(Q(subject__icontains=text) | Q(reason__icontains=text))
    if since:
        found = found.filter(at__gte=since)
    return found.filter(at__lt=before) if before else found


def differences(entry: AuditEntry) -> list[Difference]:
    found = [
        Difference(
            name.removesuffix("_gpu_seconds").removesuffix("_s").replace("_", " "),
            *(_words(name, side[name]) if name in side else "" for side in (entry.before, entry.after)),
        )
        for name in {**entry.before, **entry.after}
    ]
    return [each for each in found if each.before != each.after]


def as_csv(found: QuerySet[AuditEntry]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="audit-log.csv"'}
    return StreamingHttpResponse(_lines(found), content_type="text/csv; charset=utf-8", headers=headers)


def _lines(found: QuerySet[AuditEntry]) -> Iterator[str]:
    # Without this mark Excel reads the file in the system's code page.
    yield "\ufeffid,at,actor,action,subject,before,after,reason\r\n"
    last_pk = 0
    while batch := list(found.filter(pk__gt=last_pk).order_by("pk")[:1000]):
        writer, last_pk = csv.writer(text := io.StringIO()), batch[-1].pk
        for entry in batch:
            changed = differences(entry)
            before = "; ".join(f"{each.name}: {each.before}" for each in changed if each.before)
            after = "; ".join(f"{each.name}: {each.after}" for each in changed if each.after)
            cells = [
                entry.actor.username if entry.actor else "",
                entry.action,
                entry.subject,
                before,
                after,
                entry.reason,
            ]
            writer.writerow([entry.pk, entry.at.isoformat(), *map(_as_text, cells)])
        yield text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_SIGNS) else cell


def _words(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and name.endswith("_gpu_seconds"):
        return format_gpu_hours(value)
    if isinstance(value, int) and name.endswith("_s"):
        return format_duration(value, parts=4)
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value in (None, "") else str(value)
