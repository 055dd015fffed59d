"""Making a request, and getting it to those who can decide it."""

from dataclasses import replace
from datetime import datetime

from django.conf import settings
from django.db import transaction

from budgets import audit, clock, entitlement
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Account, Period, User
from budgets.periods import current_period, known_periods
from budgets.tree import Tree
from budgets.units import format_most_gpu_hours
from governance.comments import MAX_LENGTH
from governance.models import BudgetRequest, Round
from governance.recipients import Recipients
from governance.requests.funding import FundingOptions
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.clusters import protection_grants, window_checks
from scheduling.models import Cluster, Window

Kind, State = BudgetRequest.Kind, BudgetRequest.State
MAX_OPEN_PER_PERSON = 100


@transaction.atomic
def submit_request(
    *,
    actor: User,
    kind: str,
    project: Account,
    cluster: Cluster,
    amount: int,
    justification: str,
    period: Period | None = None,
    starts_at: datetime | None = None,
    ends_at: datetime | None = None,
    is_exclusive: bool = False,
) -> BudgetRequest:
    """Hours are on top of the project's budget. With an end, they are needed only until then."""
    tree = Tree.locked()
    project = tree.get(project.pk)
    Access(actor, tree).require_member(project)
    if not project.is_project or project.is_archived:
        raise Refusal(f"{project} is {'archived' if project.is_archived else 'not a project'}.", field="project")
    if amount <= 0:
        raise Refusal("Ask for more than nothing.", field="amount")
    if not 0 < len(justification := justification.strip()) <= MAX_LENGTH:
        raise Refusal(f"Say what it is for, in at most {MAX_LENGTH:,} characters.", field="justification")
    if actor.requests.filter(state=State.OPEN).count() >= MAX_OPEN_PER_PERSON:
        raise Refusal(f"You have {MAX_OPEN_PER_PERSON} open requests. Withdraw some first.")
    request = BudgetRequest(
        kind=kind,
        requester=actor,
        project=project,
        cluster=cluster,
        period=period or current_period(),
        amount=amount,
        starts_at=starts_at and starts_at.replace(microsecond=0),
        ends_at=ends_at and ends_at.replace(microsecond=0),
        is_exclusive=is_exclusive,
        justification=justification,
        held_by=tree.root,
    )
    _check(request)
    recipients = Recipients(tree)
    if kind == Kind.HOURS:
        collecting = Round.objects.filter(period=request.period, deadline__gt=clock.now())
        request.round = None if ends_at else collecting.first()
        request.held_by = tree.root if request.round else _nearest_who_can_fund(request, recipients)
    request.save()
    audit.record(actor, "request.ask", f"{request}: {request.summary}", account=project, reason=justification)
    if not request.round:
        notify(tree, [_to_decide(request, recipients)], but=actor)
    return request


@transaction.atomic
def withdraw(*, actor: User, request: BudgetRequest) -> BudgetRequest:
    tree, request = lock(request)
    if actor != request.requester:
        raise Forbidden("Only the person who asked can withdraw a request.")
    require_open(request)
    request.state, request.decided_at = State.WITHDRAWN, clock.now()
    request.save()
    audit.record(actor, "request.withdraw", request, account=request.project)
    title = f"{actor} withdrew the request for {request.asked_words} for {request.project}"
    notify(tree, [replace(_to_decide(request, Recipients(tree)), title=title, text="")], but=actor)
    return request


@transaction.atomic
def pass_up(*, actor: User, request: BudgetRequest, reason: str = "") -> BudgetRequest:
    """Hand it to the next managers above."""
    tree, request = lock(request)
    access = Access(actor, tree)
    access.require_manager(request.held_by)
    require_open(request)
    if (above := tree.parent(request.held_by)) is None:
        raise Refusal("It is with leadership, and there is nobody above them.")
    recipients, before = Recipients(tree), {"with": str(request.held_by)}
    request.held_by = next((each for each in tree.lineage(above) if recipients.managers_on(each)), tree.root)
    request.save()
    text = f"Passed up to {request.held_by}. {reason}".strip()
    request.comments.create(author=actor, text=text)
    after = {"with": str(request.held_by)}
    audit.record(actor, "request.pass", request, account=request.project, before=before, after=after, reason=reason)
    title = f"{actor} passed the request of {request.project} up"
    passed = Message(Topic.DECISION, title, text, request.path, [request.requester_id], [request.project])
    notify(tree, [_to_decide(request, recipients), passed], but=actor)
    return request


def window_for(request: BudgetRequest, gpus: int) -> Window:
    """Not saved."""
    assert request.starts_at
    assert request.ends_at
    return Window(
        cluster=request.cluster,
        name=request.project.name,
        kind=Window.Kind.EXCLUSIVE if request.is_exclusive else Window.Kind.SHARED,
        owner=request.project,
        gpus=gpus,
        starts_at=request.starts_at,
        ends_at=request.ends_at,
        time_zone=settings.TIME_ZONE,
    )


def lock(request: BudgetRequest) -> tuple[Tree, BudgetRequest]:
    """The tree's lock guards requests too, so of two people who decide at once the second finds it decided."""
    tree = Tree.locked()
    related = ("project", "cluster", "period", "held_by", "requester", "decider", "round")
    return tree, BudgetRequest.objects.select_related(*related).get(pk=request.pk)


def require_open(request: BudgetRequest) -> None:
    if request.state == State.LAPSED or (request.state == State.OPEN and request.lapses_at <= clock.now()):
        raise Conflict(f"Request {request.pk} has lapsed: the time that it was for has come or gone.")
    if request.state != State.OPEN:
        by = f" by {request.decider}" if request.decider else ""
        raise Conflict(f"Request {request.pk} has already been {request.get_state_display().lower()}{by}.")


def _check(request: BudgetRequest) -> None:
    cluster, period, ends_at = request.cluster, request.period, request.ends_at
    cluster.require_in_service()
    if request.kind == Kind.WINDOW:
        if not (request.starts_at and ends_at):
            missing = "ends_at" if request.starts_at else "starts_at"
            raise Refusal("Say when the window opens and closes.", field=missing)
        window_checks.check_contract(window_for(request, request.amount))
        ahead = (each for each in known_periods() if each.starts_at <= request.starts_at < each.ends_at)
        request.period = next(ahead, period)
    elif request.starts_at or request.is_exclusive:
        raise Refusal("Only a window has a start, or is exclusive.", field="starts_at")
    elif request.kind == Kind.PROTECTION:
        if not ends_at:
            raise Refusal("Say until when such jobs will be submitted.", field="ends_at")
        protection_grants.check_grant(request.project, cluster, request.amount, ends_at)
    elif request.kind == Kind.HOURS:
        when = entitlement.effective_at(period)
        if ends_at and not when < ends_at <= period.ends_at:
            raise Refusal(f"The end must lie in what is left of {period}.", field="ends_at")
        if request.amount > (most := cluster.gpus * clock.seconds_between(when, ends_at or period.ends_at)):
            raise Refusal(f"All of {cluster} gives only {format_most_gpu_hours(most)} in that time.", field="amount")
    else:
        raise Refusal(f"The kind is one of {', '.join(Kind.values)}.", field="kind")


def _nearest_who_can_fund(request: BudgetRequest, recipients: Recipients) -> Account:
    tree = recipients.tree
    managed = [each for each in tree.programmes_above(request.project) if recipients.managers_on(each)]
    if managed:
        funds = FundingOptions(tree, request.project, request.cluster, request.period, managed[-1])
        return next((each for each in managed if funds.shared_within(each).gpu_seconds >= request.amount), tree.root)
    return tree.root


def _to_decide(request: BudgetRequest, recipients: Recipients) -> Message:
    title = f"{request.requester} asks for {request.summary}"
    people = recipients.managers(request.held_by)
    return Message(Topic.REQUEST, title, request.justification, request.path, people, [request.project])
