"""How loans and top-ups end, and what becomes of a debt."""

from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from budgets import audit, clock, entitlement, ledger
from budgets.access import Access
from budgets.errors import Conflict, Forbidden
from budgets.models import LedgerEntry, User
from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.audiences import Audiences
from governance.losses import Losses
from governance.models import Movement
from governance.movements import carry_out, path_of
from notifications.messages import Message, tell
from notifications.models import Topic
from scheduling.accounting import metering
from scheduling.accounting.past_use import used_until
from scheduling.analytics.outlook import Outlooks
from scheduling.cycle.triggers import nudge


@dataclass(slots=True)
class Position:
    """Where a project's budget stands at some moment."""

    budget_gpu_seconds: int
    used_gpu_seconds: int
    due_gpu_seconds: int


def due_loans() -> QuerySet[Movement]:
    """The loans and top-ups whose end has come, and that have not been settled."""
    return Movement.objects.filter(settled_at=None, ends_at__lte=clock.now())


@transaction.atomic
def settle_at_its_end(movement: Movement) -> None:
    tree, movement = _locked(movement)
    if movement.is_running:
        settle(tree, movement, None)


@transaction.atomic
def end_early(*, actor: User, movement: Movement) -> Movement:
    """For those who got the hours. A lender cannot recall them."""
    tree, movement = _locked(movement)
    Access(actor, tree).require_manager(movement.target)
    if not movement.is_running:
        raise Conflict("It has ended already." if movement.ends_at else "Only a loan or a top-up ends.")
    settle(tree, movement, actor)
    return movement


@transaction.atomic
def repay(*, actor: User, movement: Movement) -> Movement:
    """As much of the debt as the borrower can give from this quarter's budget."""
    tree, loan = _locked(movement)
    Access(actor, tree).require_manager(loan.target)
    _require_debt(loan)
    period = max(current_period(), loan.period, key=lambda period: period.starts_at)
    amount = min(
        loan.debt_gpu_seconds, Outlooks(tree, period, loan.cluster, loan.target)[loan.target_id].movable_gpu_seconds
    )
    if not amount:
        raise Conflict(f"{loan.target} has no hours to give on {loan.cluster} in {period}.")
    terms = {"cluster": loan.cluster, "period": period, "source": loan.target, "target": loan.source}
    reason = f"For the loan of {timezone.localdate(loan.at)}."
    carry_out(tree, [Movement(kind=Movement.Kind.REPAYMENT, gpu_seconds=amount, actor=actor, reason=reason, **terms)])
    loan.debt_gpu_seconds -= amount
    loan.returned_gpu_seconds += amount
    loan.save()
    return loan


@transaction.atomic
def forgive(*, actor: User, movement: Movement) -> Movement:
    tree, loan = _locked(movement)
    if not (loan.source and Access(actor, tree).manages(loan.source)):
        raise Forbidden("Only a manager of the lender can forgive a debt.")
    _require_debt(loan)
    subject, before = f"{loan.target} to {loan.source_words}", {"debt_gpu_seconds": loan.debt_gpu_seconds}
    audit.record(actor, "hours.forgive", subject, account=loan.target, before=before, after={"debt_gpu_seconds": 0})
    title = f"{actor} forgave {loan.target} a debt of {format_gpu_hours(loan.debt_gpu_seconds)} on {loan.cluster}"
    sides = [loan.target, loan.source]
    people = set[int]().union(*map(Audiences(tree).managers, sides))
    tell(tree, [Message(Topic.MOVEMENT, title, "", path_of(loan), people, sides)], but=actor)
    loan.debt_gpu_seconds = 0
    loan.save()
    return loan


def _require_debt(loan: Movement) -> None:
    if not loan.debt_gpu_seconds:
        raise Conflict("Nothing is owed on it.")


def _locked(movement: Movement) -> tuple[Tree, Movement]:
    tree = Tree.locked()
    movement = Movement.objects.select_related("cluster", "period", "source", "target", "phase").get(pk=movement.pk)
    movement.cluster.lock()
    return tree, movement


def going_back(movement: Movement, position: Position, when: datetime) -> tuple[int, int]:
    """The GPU-seconds that would go back if it ended at a moment, and how many of those that stay were due by then.

    A project uses its own entitlement first, so the extra hours are spent only as far as it ran ahead of that.
    """
    phase = movement.phase
    assert phase
    passed = entitlement.passed(phase.starts_s, phase.ends_s, phase.gpu_seconds, clock.epoch_s(when))
    unused = min(max(position.due_gpu_seconds - position.used_gpu_seconds - movement.slack_gpu_seconds, 0), passed)
    balance = position.budget_gpu_seconds - max(0, position.used_gpu_seconds)
    back = min(movement.gpu_seconds - passed + unused, max(0, balance))
    return back, min(passed, movement.gpu_seconds - back)


def settle(tree: Tree, movement: Movement, actor: User | None) -> None:
    """End a loan or a top-up, as of its end if that has passed. The caller has locked the tree and the cluster."""
    assert movement.phase
    assert movement.ends_at
    phase, period, cluster, target = movement.phase, movement.period, movement.cluster, movement.target
    settled_at = min(clock.now(), movement.ends_at)
    when = max(settled_at, period.starts_at)
    with clock.stopped_at(when):
        then = Outlooks(tree, period, cluster, target)[target.id]
    used = used_until(target, cluster, period, when) if when <= clock.now() else 0
    back, due = going_back(movement, Position(then.budget_gpu_seconds, used, then.due_gpu_seconds), when)

    # What goes back was never the project's, so it does not stay among the hours that were due to it.
    phase.gpu_seconds, phase.ends_s = due, min(phase.ends_s, clock.epoch_s(when))
    if phase.gpu_seconds:
        phase.save()
    else:
        phase.delete()
        movement.phase = None
    lender = movement.source if movement.kind == Movement.Kind.LOAN else None
    accounts = [target, lender] if lender else [target]
    budgets = ledger.Books(cluster).budgets([account.id for account in accounts], period)
    reason = f"The {movement.kind} of {timezone.localdate(movement.at)} has ended."
    details = {"actor": actor, "effective_at": when, "reason": reason}
    if lender:
        entries = list(ledger.moving(back, budgets[target.id], budgets[lender.id], **details))
    else:
        entries = [LedgerEntry(budget=budgets[target.id], kind=LedgerEntry.Kind.EXPIRY, gpu_seconds=-back, **details)]
    losses = Losses(tree)
    losses.post(cluster, period, entries)
    entitlement.respread([budgets[account.id].pk for account in accounts if account.is_project], period, when)
    metering.reopen_since(cluster, when)
    movement.settled_at, movement.returned_gpu_seconds = settled_at, back
    movement.debt_gpu_seconds = movement.gpu_seconds - back if lender else 0
    movement.save()
    cluster.mark_due()
    nudge([cluster.pk])

    title = f"The {movement.kind} from {movement.source_words} to {target} on {cluster} has ended"
    text = (
        f"Of {format_gpu_hours(movement.gpu_seconds)}, {format_gpu_hours(back)} {'went back' if lender else 'expired'}."
    )
    text += f" The rest, {format_gpu_hours(movement.debt_gpu_seconds)}, is a debt." * bool(movement.debt_gpu_seconds)
    after = {"returned_gpu_seconds": back, "debt_gpu_seconds": movement.debt_gpu_seconds}
    audit.record(actor, "hours.settle", title, account=target, after=after)
    audiences = Audiences(tree)
    people = {person for account in accounts for person in audiences.managers(account)}
    losses.tell(Message(Topic.MOVEMENT, title, text, path_of(movement), people, accounts), but=actor)
