"""Reminders to leadership to plan the next quarter and to close the last."""

from collections.abc import Iterator

from django.db import transaction

from budgets import clock
from budgets.models import Period
from budgets.periods import current_period, period_at
from budgets.provisional import Provisional
from budgets.tree import Tree
from governance.quarters.closing import path_of
from governance.quarters.next_quarter import NOTICE
from governance.recipients import Recipients
from notifications.fault_isolation import set_aside_on_error
from notifications.messages import Message, notify
from notifications.models import Event, Topic


def remind() -> None:
    """Each reminder is sent once."""
    for key, title, text, path in _due():
        if not Event.objects.filter(key=key).exists():
            with set_aside_on_error(f"send the reminder “{title}”", path), transaction.atomic():
                tree = Tree.locked()
                notify(tree, [Message(Topic.QUARTER, title, text, path, Recipients(tree).managers(tree.root), key=key)])


def _due() -> Iterator[tuple[str, str, str, str]]:
    period = current_period()
    watched = {"turned": period}
    if period.ends_at - clock.now() <= NOTICE:
        watched["turning"] = period_at(period.ends_at)
    for stage, each in watched.items():
        for provisional in Provisional.all_in(each):
            cluster = provisional.cluster
            title = f"{each} has {'begun with' if each == period else 'as yet'} no plan for {cluster}"
            text = f"Jobs go on: until one is published, budgets are provisional, at the rates of {provisional.source}."
            yield f"{stage}:{each.pk}:{cluster.pk}", title, text, "/quarters/"
    last = Period.objects.filter(ends_at=period.starts_at, closed_at=None, budgets__own_gpu_seconds__gt=0).first()
    if last:
        text = "Closing it carries hours over, if you choose so, and freezes its figures."
        yield f"ended:{last.pk}", f"{last} has ended, and can be closed", text, path_of(last)
