"""How loans and top-ups end, and what becomes of a debt.

Each is settled as of its end. If use from before the end is reported later, it is settled again, until the close.
"""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Max, Min, QuerySet
from django.utils import timezone

from budgets import audit, clock, entitlement, ledger
from budgets.access import Access
from budgets.errors import Conflict, Forbidden
from budgets.models import Budget, LedgerEntry, Phase, User
from budgets.periods import current_period
from budgets.tree import Tree
from budgets.units import format_gpu_hours
from governance.loss_notifications import LossNotifier
from governance.models import Movement
from governance.movements import post_and_notify
from governance.outlook import Outlooks
from governance.recipients import Recipients
from notifications.fault_isolation import set_aside_on_error
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.accounting import metering
from scheduling.accounting.past_use import used_until
from scheduling.clusters.capacity import allocation_of
from scheduling.cycle.triggers import trigger_cycle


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
    """For a manager of the project that got the hours. A lender cannot recall them."""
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
    now = clock.now()
    period = max(current_period(), loan.period, key=lambda period: period.starts_at)
    borrower = Outlooks(tree, period, loan.cluster, loan.target)[loan.target_id]
    amount = min(loan.debt_gpu_seconds, borrower.movable_gpu_seconds)
    if not amount:
        raise Conflict(f"{loan.target} has no hours to give on {loan.cluster} in {period}.")
    terms = {"cluster": loan.cluster, "period": period, "source": loan.target, "target": loan.source}
    reason = f"For the loan of {timezone.localdate(loan.at)}."
    with clock.stopped_at(now):
        repayment = Movement(kind=Movement.Kind.REPAYMENT, gpu_seconds=amount, actor=actor, reason=reason, **terms)
        post_and_notify(tree, [repayment])
    loan.debt_gpu_seconds -= amount
    loan.returned_gpu_seconds += amount
    loan.repaid_gpu_seconds += amount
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
    people = set[int]().union(*map(Recipients(tree).managers, sides))
    notify(tree, [Message(Topic.MOVEMENT, title, "", loan.path, people, sides)], but=actor)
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


def settle(tree: Tree, movement: Movement, actor: User | None) -> None:
    """End a loan or a top-up, as of its end if that has passed. The caller has locked the tree and the cluster."""
    assert movement.ends_at
    movement.settled_at = min(clock.now(), movement.ends_at)
    with clock.stopped_at(_counted_until(movement)):
        then = Outlooks(tree, movement.period, movement.cluster, movement.target)[movement.target_id]
    movement.budget_at_end_gpu_seconds, movement.due_at_end_gpu_seconds = then.budget_gpu_seconds, then.due_gpu_seconds
    movement.debt_gpu_seconds = movement.gpu_seconds if movement.lender else 0
    _return_hours(tree, movement, _unused_by_the_ledger(movement), actor, "has ended")


def resettle_after_late_reports() -> None:
    """Settle again each loan and top-up whose target has since been charged or refunded for time before its end."""
    settled = Movement.objects.filter(last_entry_id__isnull=False, period__closed_at=None)
    by_budget = settled.values_list("cluster", "period", "target").annotate(Min("last_entry_id"), Max("settled_at"))
    for cluster_id, period_id, target_id, last_entry_id, settled_at in by_budget:
        budget = Budget.objects.filter(cluster=cluster_id, period=period_id, account=target_id)
        late = LedgerEntry.objects.filter(budget__in=budget, pk__gt=last_entry_id, effective_at__lt=settled_at)
        if late.exists():
            own = settled.filter(cluster=cluster_id, period=period_id, target=target_id)
            movements = list(own.order_by("settled_at", "pk"))
            with set_aside_on_error(f"settle {movements[0].kind} {movements[0].pk} again", movements[0].path):
                _resettle(movements)


@transaction.atomic
def _resettle(movements: Sequence[Movement]) -> None:
    """Settle one budget's movements in the order of their ends. Each is corrected by what earlier ones return."""
    returned = 0
    for each in movements:
        tree, movement = _locked(each)
        if movement.period.closed_at:
            return
        assert movement.budget_at_end_gpu_seconds is not None
        assert movement.due_at_end_gpu_seconds is not None
        movement.budget_at_end_gpu_seconds -= returned
        movement.due_at_end_gpu_seconds -= returned
        went_back = movement.returned_gpu_seconds - movement.repaid_gpu_seconds
        if more := _possible_correction(movement, _unused_by_the_ledger(movement) - went_back):
            _return_hours(tree, movement, more, None, "has been settled again, after a late report of use")
        movement.save()
        returned += more


def _possible_correction(movement: Movement, more: int) -> int:
    """Nobody gives up hours that are spent, and nothing more goes back once the debt is repaid or forgiven."""
    if more > 0 and movement.lender:
        more = min(more, movement.debt_gpu_seconds)
    if not more or not (giver := movement.target if more > 0 else movement.lender):
        return more
    budget = ledger.ClusterLedger(movement.cluster).budget(giver.id, movement.period)
    left = max(0, budget.own_gpu_seconds - max(0, budget.charged_gpu_seconds))
    return max(-left, min(more, left))


def _counted_until(movement: Movement) -> datetime:
    assert movement.settled_at
    return max(movement.settled_at, movement.period.starts_at)


def _unused_by_the_ledger(movement: Movement) -> int:
    """The GPU-seconds of a settled movement that were not used. Notes on it the last ledger entry that was counted."""
    assert movement.budget_at_end_gpu_seconds is not None
    assert movement.due_at_end_gpu_seconds is not None
    when, whose = _counted_until(movement), (movement.target, movement.cluster, movement.period)
    if movement.used_at_start_gpu_seconds is not None:
        # Use from before the start that was reported after it did not spend these hours.
        used_at_start = used_until(*whose, movement.starts_at)
        movement.slack_gpu_seconds -= used_at_start - movement.used_at_start_gpu_seconds
        movement.used_at_start_gpu_seconds = used_at_start
    used = used_until(*whose, when)
    movement.last_entry_id = LedgerEntry.objects.aggregate(pk=Max("pk", default=0))["pk"]
    budget, due = movement.budget_at_end_gpu_seconds, movement.due_at_end_gpu_seconds
    return movement.unused_gpu_seconds(when, budget=budget, used=used, due=due)


def _respread_lender(tree: Tree, loan: Movement, budget: Budget, returning: int) -> None:
    """Returning hours are due to the lender later only as far as the borrower frees them, or the cluster has them.

    The rest count as having been due during the loan, since they would otherwise be taken from every other project.
    """
    assert loan.ends_at
    when = _counted_until(loan)
    returned_before = loan.returned_gpu_seconds - loan.repaid_gpu_seconds - returning
    freed = max(0, loan.gpu_seconds - loan.due_gpu_seconds(when) - returned_before)
    room = max(freed, allocation_of(tree, loan.cluster, loan.period, when).spare_gpu_seconds)
    if returning > room:
        times = {"starts_s": clock.epoch_s(loan.starts_at), "ends_s": clock.epoch_s(when)}
        Phase.objects.create(budget=budget, gpu_seconds=returning - room, **times)
    entitlement.respread_for_loan([budget.pk], loan.period, when, loan.ends_at)


def _return_hours(tree: Tree, movement: Movement, gpu_seconds: int, actor: User | None, event: str) -> None:
    """Move hours from the target to the lender, or let them expire. A negative amount moves them the other way."""
    period, cluster, target, lender = movement.period, movement.cluster, movement.target, movement.lender
    when, accounts = _counted_until(movement), [target, lender] if lender else [target]
    movement.returned_gpu_seconds += gpu_seconds
    movement.debt_gpu_seconds -= gpu_seconds if lender else 0
    went_back = movement.returned_gpu_seconds - movement.repaid_gpu_seconds
    budgets = ledger.ClusterLedger(cluster).budgets([account.id for account in accounts], period)

    # What goes back was never the project's, so it does not stay among the hours that were due to it.
    Phase.objects.filter(pk=movement.phase_id or 0).delete()
    movement.phase = None
    if due := min(movement.due_gpu_seconds(when), movement.gpu_seconds - went_back):
        span = entitlement.Span(clock.epoch_s(movement.starts_at), clock.epoch_s(when), due, Phase.Kind.TEMPORARY)
        movement.phase = Phase.objects.create(budget=budgets[target.id], **span._asdict())
    movement.save()

    reason = f"The {movement.kind} of {timezone.localdate(movement.at)} {event}."
    details = {"actor": actor, "effective_at": when, "reason": reason}
    holder = budgets[target.id]
    if lender:
        entries = list(ledger.transfer_entries(gpu_seconds, holder, budgets[lender.id], **details))
    else:
        entries = [LedgerEntry(budget=holder, kind=LedgerEntry.Kind.EXPIRY, gpu_seconds=-gpu_seconds, **details)]
    losses = LossNotifier(tree)
    losses.post(cluster, period, entries)
    entitlement.respread([holder.pk], period, when)
    if lender and lender.is_project:
        _respread_lender(tree, movement, budgets[lender.id], gpu_seconds)
    metering.reopen_since(cluster, when)
    cluster.mark_due()
    trigger_cycle([cluster.pk])

    title = f"The {movement.kind} from {movement.source_words} to {target} on {cluster} {event}"
    whole, back, debt = map(format_gpu_hours, (movement.gpu_seconds, went_back, movement.debt_gpu_seconds))
    text = f"Of {whole}, {back} {'went back' if lender else 'expired'}."
    text += f" The rest, {debt}, is a debt." * bool(movement.debt_gpu_seconds)
    after = {"returned_gpu_seconds": movement.returned_gpu_seconds, "debt_gpu_seconds": movement.debt_gpu_seconds}
    audit.record(actor, "hours.settle", title, account=target, after=after)
    people = set[int]().union(*map(Recipients(tree).managers, accounts))
    losses.notify(Message(Topic.MOVEMENT, title, text, movement.path, people, accounts), but=actor)
