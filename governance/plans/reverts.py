"""Undoing a published plan with a new one. Hours that have been moved since stay where they are."""

from collections import Counter
from collections.abc import Iterator, Mapping

from django.db import transaction

from budgets import clock
from budgets.access import Access
from budgets.models import User
from governance.models import Change, Plan
from governance.plans import edits
from governance.plans.context import PlanContext
from governance.plans.division import BudgetDivider
from governance.plans.drafts import Edit, create_plan, lock
from governance.plans.effects import posted_by
from scheduling.clusters import window_checks


@transaction.atomic
def draft_revert(*, actor: User, plan: Plan) -> Plan:
    """A draft that sets all that the plan changed back to what it was, with the movements since on top."""
    tree, plan = lock(plan, Plan.State.PUBLISHED)
    access, changes = Access(actor, tree), list(plan.changes.select_related("window"))
    context = PlanContext(tree, plan.period, changes)
    lines = [_set_back(old, context) for old in changes if old.kind != Change.Kind.HOURS]
    by_it, since = posted_by(plan.period, [plan]), posted_by(plan.period, [plan, *plan.later_plans()])
    for cluster in context.divided_clusters:
        before = {old.account_id or 0: old.before for old in context.hours_lines(cluster.pk)}
        undone = Counter({pk: since[cluster.pk][pk] for pk in {*before, *+by_it[cluster.pk], *-by_it[cluster.pk]}})
        figures = _figures(PlanContext(tree, plan.period).divider(cluster.pk), access, before, undone)
        lines += [edits.proposed_hours(cluster, pk, figure) for pk, figure in figures]
    draft = create_plan(actor=actor, title=f"Revert “{plan.title}”", period=plan.period, edits=lines)
    draft.reverts = plan
    draft.save(update_fields=["reverts"])
    return draft


def _set_back(old: Change, context: PlanContext) -> Edit:
    window = old.window and (window_checks.successor_of(old.window) or old.window)
    keys = {"kind": old.kind, "cluster_id": old.cluster_id, "account_id": old.account_id, "term": old.term}
    after = old.before
    if old.kind == Change.Kind.PHASES:
        after = [span for span in after if span[1] > clock.epoch_s(context.now)]
    return Edit(Change(window=window, after=after, **keys))


def _figures(
    divider: BudgetDivider, access: Access, before: Mapping[int, int | None], undone: Counter[int]
) -> Iterator[tuple[int, int | None]]:
    """`undone` is what to take back from each project and reserve. Nobody gives back more than it still has."""
    tree, now, lasting = divider.tree, divider.in_force, dict[int, int]()
    for account in reversed(tree.in_order):
        pk, children = account.id, tree.children(account)
        held = now[pk] - sum(now[child.id] for child in children)
        own = max(min(0, held), held - undone[pk])
        lasting[pk] = own + sum(lasting[child.id] for child in children)
        if pk in before:
            yield pk, None if before[pk] is None and not own else max(0, lasting[pk])
        elif divider.figure(account) is not None or not access.governs(account):
            lasting[pk] = now[pk]
        elif own != held:
            # Without a figure it would keep its reserve as it is.
            yield pk, max(0, lasting[pk])
