"""What a pending plan does that its lines do not show. None of it keeps the plan from being published."""

from collections import Counter
from collections.abc import Iterator, Sequence

from django.db.models import Q

from budgets.access import Access
from budgets.units import format_gpu_hours
from governance.models import Change, Movement, Plan
from governance.outlook import Outlooks
from governance.plans.change_kinds import CHANGE_HANDLERS, subject_of
from governance.plans.context import PlanContext
from governance.plans.effects import Effect
from governance.plans.implied_changes import terms_to_keep
from scheduling.models import Cluster

MOST_NAMED = 10


def warnings_of(plan: Plan, context: PlanContext, access: Access, effects: Sequence[Effect]) -> Iterator[str]:
    if plan.note:
        yield plan.note
    for cluster in context.divided_clusters:
        here = [effect for effect in effects if effect.cluster == cluster]
        yield from _below_use(context, cluster, here)
        yield from _provisional_ending(context, cluster, here)
        if context.divider(cluster.pk).provisional_resumed(context.figures(cluster.pk)):
            yield f"It leaves {cluster} without a plan in {context.period}, so provisional budgets hold there again."
        yield from _reserves(context, access, cluster)
    yield from _grants_cut(plan, context)
    if plan.reverts:
        yield from _changes_since(plan.reverts, context)


def provisional_losses(effects: Sequence[Effect]) -> Iterator[str]:
    """For a published plan's record, since neither its lines nor the ledger hold provisional budgets."""
    found = [
        f"{each.account} lost {format_gpu_hours(-each.gain_gpu_seconds)} on {each.cluster}"
        for each in sorted(effects, key=lambda each: each.gain_gpu_seconds)
        if each.account.is_project and each.provisional_gpu_seconds and each.gain_gpu_seconds < 0
    ]
    return _listing("Against the provisional budgets that it replaced", found)


def _below_use(context: PlanContext, cluster: Cluster, effects: Sequence[Effect]) -> Iterator[str]:
    if context.period.starts_at < context.now and effects:
        outlooks = Outlooks(context.tree, context.period, cluster, only=[each.account for each in effects])
        found = [
            f"{each.account} would have {format_gpu_hours(each.after_gpu_seconds)} "
            f"and has used {format_gpu_hours(used)}"
            for each in effects
            if each.after_gpu_seconds < (used := outlooks[each.account.id].used_gpu_seconds)
        ]
        yield from _listing(f"On {cluster}, a budget below what is used is spent at once", found)


def _provisional_ending(context: PlanContext, cluster: Cluster, effects: Sequence[Effect]) -> Iterator[str]:
    divider = context.divider(cluster.pk)
    provisional = divider.allocation.provisional
    if not (provisional and divider.provisional_replaced(context.figures(cluster.pk))):
        return
    first = f"As the first plan for {cluster} in {context.period}, it ends"
    left_out = [
        f"{each.account} loses {format_gpu_hours(-each.gain_gpu_seconds)}"
        for each in effects
        if each.account.is_project and each.after_gpu_seconds <= each.before_gpu_seconds - each.provisional_gpu_seconds
    ]
    yield from _listing(f"{first} the provisional budgets, and gives these projects nothing", left_out)
    named = {change.key for change in context.changes}
    dropped = [
        f"the {CHANGE_HANDLERS[each.kind].label(each).lower()} of {context.account(each)}"
        for each in terms_to_keep(context, cluster.pk)
        if each.key not in named
    ]
    yield from _listing(f"{first} these terms of {provisional.source}", dropped)


def _reserves(context: PlanContext, access: Access, cluster: Cluster) -> Iterator[str]:
    own, reserves = context.allocation(cluster.pk).own, context.division(cluster.pk, access).reserves
    new_reserves = {pk: reserve for pk, reserve in reserves.items() if reserve > own.get(pk, 0) == 0}
    found = [f"{format_gpu_hours(reserve)} in {context.tree.get(pk)}" for pk, reserve in new_reserves.items()]
    yield from _listing(f"On {cluster} it leaves hours in reserve, where they entitle no project", found)


def grants_cut(plan: Plan, context: PlanContext) -> Counter[tuple[int, int]]:
    """By cluster and project, the GPU-seconds that a round granted and that edits have taken out of its plan."""
    short = Counter[tuple[int, int]]()
    for request in plan.requests.filter(kind="hours"):
        short[request.cluster_id, request.project_id] += request.granted
    for change in context.changes:
        if change.kind == Change.Kind.HOURS and (key := (change.cluster_id, change.account_id or 0)) in short:
            short[key] -= change.after - change.before
    return +short


def _grants_cut(plan: Plan, context: PlanContext) -> Iterator[str]:
    found = [
        f"{context.tree.get(project_id)} on {context.clusters[cluster_id]} by {format_gpu_hours(gpu_seconds)}"
        for (cluster_id, project_id), gpu_seconds in grants_cut(plan, context).items()
    ]
    yield from _listing("It falls short of what has been granted to", found)


def _changes_since(reverted: Plan, context: PlanContext) -> Iterator[str]:
    """What has happened since a plan to the lines that revert it."""
    keys = {change.key for change in context.changes}
    later = Change.objects.filter(plan__in=reverted.later_plans(any_period=True)).select_related("plan")
    replaced = [
        f"{CHANGE_HANDLERS[each.kind].label(each).lower()} of {subject_of(each, context)}, set by {each.plan}"
        for each in later
        if each.key in keys and (each.plan.period_id == reverted.period_id or each.kind in Change.TIMELESS)
    ]
    yield from _listing("It also undoes later plans", replaced)
    accounts = reverted.changes.filter(kind=Change.Kind.HOURS).values("account")
    moved = Movement.objects.filter(
        Q(source__in=accounts) | Q(target__in=accounts),
        cluster__in=reverted.changes.values("cluster"),
        period=reverted.period,
        at__gte=reverted.publish_at,
    ).exclude(kind=Movement.Kind.REFUND)
    found = [
        f"{format_gpu_hours(each.gpu_seconds)} from {each.source_words} to {each.target} on {each.cluster}"
        for each in moved.select_related("source", "target", "cluster").order_by("pk")
    ]
    yield from _listing(f"These hours have been moved since {reverted}, and the revert does not move them back", found)


def _listing(lead: str, things: Sequence[str]) -> Iterator[str]:
    if things:
        more = f"; and {len(things) - MOST_NAMED:,} more" if len(things) > MOST_NAMED else ""
        yield f"{lead}: {'; '.join(things[:MOST_NAMED])}{more}."
