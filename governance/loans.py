"""How loans and top-ups end, and what becomes of a debt."""

from datetime import datetime

from django.db import transaction

from budgets import audit, clock, entitlement, ledger
from budgets.access import Access
from budgets.errors import Conflict, Forbidden
from budgets.models import LedgerEntry, User
from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.audiences import Audiences
from governance.models import Movement
from governance.moving import carry_out, path_of
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling.nudges import nudge
from scheduling.outlook import Outlook, Outlooks


def settle_due() -> None:
    for movement in Movement.objects.filter(settled_at=None, ends_at__lte=clock.now()).order_by("ends_at", "pk"):
        with transaction.atomic():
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
    reason = f"For the loan of {loan.at:%Y-%m-%d}."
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


def going_back(movement: Movement, outlook: Outlook, when: datetime) -> tuple[int, int]:
    """The GPU-seconds that would go back if it ended at a moment, and how many of those that stay were due by then.

    A project uses its own entitlement first, so the extra hours are spent only as far as it ran ahead of that.
    """
    phase = movement.phase
    assert phase
    passed = entitlement.passed(phase.starts_s, phase.ends_s, phase.gpu_seconds, clock.epoch_s(when))
    unused = min(max(outlook.due_gpu_seconds - outlook.used_gpu_seconds - movement.slack_gpu_seconds, 0), passed)
    balance = min(outlook.remaining_gpu_seconds, outlook.budget_gpu_seconds)
    back = min(movement.gpu_seconds - passed + unused, max(0, balance))
    return back, min(passed, movement.gpu_seconds - back)


def settle(tree: Tree, movement: Movement, actor: User | None) -> None:
    """End a running loan or top-up. The caller has locked the tree and the cluster."""
    assert movement.phase
    phase, period, cluster, target = movement.phase, movement.period, movement.cluster, movement.target
    when = min(max(clock.now(), period.starts_at), period.ends_at)
    back, due = going_back(movement, Outlooks(tree, period, cluster, target)[target.id], when)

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
    reason = f"The {movement.kind} of {movement.at:%Y-%m-%d} has ended."
    details = {"actor": actor, "effective_at": when, "reason": reason}
    if lender:
        ledger.post(list(ledger.moving(back, budgets[target.id], budgets[lender.id], **details)))
    else:
        ledger.post(
            [LedgerEntry(budget=budgets[target.id], kind=LedgerEntry.Kind.EXPIRY, gpu_seconds=-back, **details)]
        )
    entitlement.respread([budgets[account.id].pk for account in accounts if account.is_project], period, when)
    movement.settled_at, movement.returned_gpu_seconds = clock.now(), back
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
    tell(tree, [Message(Topic.MOVEMENT, title, text, path_of(movement), people, accounts)], but=actor)
