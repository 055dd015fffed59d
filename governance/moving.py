"""Moving hours between budgets outside a plan: transfers, loans, top-ups and giving back."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from budgets import audit, clock, entitlement, ledger
from budgets.access import Access
from budgets.entitlement import Span
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Account, AuditEntry, Period, Phase, User
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.audiences import Audiences
from governance.models import Movement
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling.capacity import allocation_of
from scheduling.models import Cluster
from scheduling.nudges import nudge
from scheduling.outlook import Outlooks

Kind = Movement.Kind
OFFERED = (Kind.TRANSFER, Kind.LOAN, Kind.TOP_UP, Kind.GIVE_BACK)


@transaction.atomic
def move_hours(
    *,
    actor: User,
    kind: str,
    cluster: Cluster,
    period: Period,
    source: Account | None,
    target: Account | None = None,
    gpu_seconds: int,
    ends_at: datetime | None = None,
    reason: str,
) -> Movement:
    """The source is a project, a parent's reserve, or None for unallocated capacity. Giving back needs no target."""
    tree = Tree.locked()
    if kind not in OFFERED:
        raise Refusal(f"The kind is one of {', '.join(OFFERED)}.", field="kind")
    source = source and tree.get(source.pk)
    if kind == Kind.GIVE_BACK:
        above = tree.parent(source) if source else None
        if above is None or target not in (None, above):
            raise Refusal("Hours are given back by an account below the lab, to the one above it.", field="source")
        target = above
    if target is None:
        raise Refusal("Say who gets the hours.", field="target")
    target = tree.get(target.pk)
    require_giver(Access(actor, tree), source, target)
    movement = Movement(
        kind=kind,
        cluster=cluster,
        period=period,
        source=source,
        target=target,
        gpu_seconds=gpu_seconds,
        ends_at=ends_at and ends_at.replace(microsecond=0),
        actor=actor,
        reason=reason.strip(),
    )
    carry_out(tree, [movement])
    return movement


def require_giver(access: Access, source: Account | None, target: Account) -> None:
    """One must manage every account whose total shrinks. So a project's lead cannot give hours out of its programme."""
    if source is None:
        return access.require_leader()
    keeping = set(access.tree.lineage(target))
    highest = [source, *(each for each in access.tree.lineage(source) if each not in keeping)][-1]
    if not access.manages(highest):
        leaving = f"These hours would leave {highest}" if highest != source else f"These are the hours of {source}"
        raise Forbidden(f"{leaving}, so only one of its managers can move them.")
    return None


def carry_out(tree: Tree, movements: Sequence[Movement]) -> None:
    """Check and save movements into one budget, all or none. The caller has locked the tree and checked authority."""
    first = movements[0]
    cluster, period, target = first.cluster, first.period, first.target
    cluster.lock()
    when = entitlement.effective_at(period)
    for movement in movements:
        _check_terms(movement, when)
    outlooks = Outlooks(tree, period, cluster)
    _check_funds(tree, movements, outlooks)
    temporary = [each for each in movements if each.ends_at]
    spans = [
        Span(clock.epoch_s(when), clock.epoch_s(each.ends_at), each.gpu_seconds) for each in movements if each.ends_at
    ]
    if spans:
        whole = spans[0]._replace(gpu_seconds=sum(span.gpu_seconds for span in spans))
        entitlement.require_possible_rate([whole], cluster, field="ends_at")

    accounts = {target, *(each.source for each in movements if each.source)}
    budgets = ledger.Books(cluster).budgets([account.id for account in accounts], period)
    ledger.post(
        [
            entry
            for each in movements
            for entry in ledger.moving(
                each.gpu_seconds,
                budgets[each.source.id] if each.source else None,
                budgets[target.id],
                actor=each.actor,
                effective_at=when,
                reason=f"{each.get_kind_display()}: {each.reason}"[:500],
            )
        ]
    )
    phases = Phase.objects.bulk_create(
        Phase(budget=budgets[target.id], **span._replace(kind=Phase.Kind.TEMPORARY)._asdict()) for span in spans
    )
    outlook = outlooks[target.id]
    for movement, phase in zip(temporary, phases, strict=True):
        movement.phase, movement.slack_gpu_seconds = phase, outlook.due_gpu_seconds - outlook.used_gpu_seconds
    entitlement.respread([budgets[account.id].pk for account in accounts if account.is_project], period, when)
    Movement.objects.bulk_create(movements)
    cluster.mark_due()
    nudge([cluster.pk])
    _record(tree, movements, {account.id: budgets[account.id].own_gpu_seconds for account in accounts})


def _check_terms(movement: Movement, when: datetime) -> None:
    source, target, ends_at = movement.source, movement.target, movement.ends_at
    if movement.gpu_seconds <= 0:
        raise Refusal("The amount must be more than nothing.", field="gpu_seconds")
    if not movement.reason:
        raise Refusal("Say why. Everyone can read the reason.", field="reason")
    if source == target:
        raise Refusal("The hours would go where they come from.", field="target")
    if target.is_archived:
        raise Refusal(f"{target} is archived, and takes no hours.", field="target")
    if movement.kind not in Movement.TEMPORARY:
        if ends_at:
            raise Refusal("Only a loan or a top-up has an end.", field="ends_at")
        return
    if not target.is_project:
        raise Refusal(f"A {movement.kind} goes to a project, and {target} is not one.", field="target")
    if movement.kind == Kind.LOAN and source is None:
        raise Refusal("A loan needs a lender. From unallocated capacity, make a top-up.", field="source")
    if movement.kind == Kind.TOP_UP and source and source.is_project:
        raise Refusal("A top-up comes from a reserve or from unallocated capacity. A project lends.", field="source")
    if not ends_at or not when < ends_at <= movement.period.ends_at:
        raise Refusal(f"A {movement.kind} needs an end in what is left of {movement.period}.", field="ends_at")


def _check_funds(tree: Tree, movements: Sequence[Movement], outlooks: Outlooks) -> None:
    cluster, period, target = movements[0].cluster, movements[0].period, movements[0].target
    for movement in movements:
        if movement.gpu_seconds > (most := outlooks.movable(movement.source, target)):
            raise Conflict(_too_much(movement, most, outlooks.movable(movement.source, tree.root)), field="gpu_seconds")
    newly_due = sum(each.gpu_seconds for each in movements if not (each.source and each.source.is_project))
    if (
        target.is_project
        and newly_due
        and newly_due > (spare := allocation_of(tree, cluster, period).spare_gpu_seconds)
    ):
        raise Conflict(_over_committed(movements[0], spare), field="gpu_seconds")


def _too_much(movement: Movement, most: int, held: int) -> str:
    if movement.gpu_seconds <= held:
        return _over_committed(movement, most)
    giver, hint = movement.source_words, ""
    if movement.source and movement.source.is_project:
        hint = " Hours that are used, past, committed to running jobs, borrowed or provisional cannot move."
    else:
        giver = giver[0].upper() + giver[1:]
    amounts = f"{format_gpu_hours(most)} to give on {movement.cluster} in {movement.period}"
    return f"{giver} has {amounts}, not {format_gpu_hours(movement.gpu_seconds)}.{hint}"


def _over_committed(movement: Movement, spare: int) -> str:
    return (
        f"{movement.cluster} would be over-committed: in what is left of {movement.period} it can deliver "
        f"{format_gpu_hours(spare)} that no project is due yet."
    )


def _record(tree: Tree, movements: Sequence[Movement], held_before: Mapping[int, int]) -> None:
    audiences, held, entries, messages = Audiences(tree), dict(held_before), [], []
    for each in movements:
        parties = {"source": each.source, "target": each.target}
        before = {f"{role}_gpu_seconds": held[account.id] for role, account in parties.items() if account}
        held[each.target.id] += each.gpu_seconds
        if each.source:
            held[each.source.id] -= each.gpu_seconds
        after = {f"{role}_gpu_seconds": held[account.id] for role, account in parties.items() if account}
        words = f"{format_gpu_hours(each.gpu_seconds)} from {each.source_words} to {each.target} on {each.cluster}"
        words += f", until {timezone.localtime(each.ends_at):%-d %b %H:%M}" if each.ends_at else f" in {each.period}"
        action = f"hours.{each.kind}"
        entries.append(
            audit.entry(each.actor, action, words, account=each.target, before=before, after=after, reason=each.reason)
        )
        # Whoever asked for the hours hears of the decision instead.
        told = [account for account in (each.source, None if each.request else each.target) if account]
        people = {person for account in told for person in audiences.managers(account)}
        title = f"{each.get_kind_display()}: {words}"
        if told:
            messages.append(Message(Topic.MOVEMENT, title, f"{each.actor}: {each.reason}", path_of(each), people, told))
    AuditEntry.objects.bulk_create(entries)
    tell(tree, messages, but=movements[0].actor)


def path_of(movement: Movement) -> str:
    return f"/movements/?period={movement.period}#movement-{movement.pk}"
