"""Publishing a plan: all of it or none, now or at a date."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Conflict, Refusal
from budgets.models import AuditEntry, Period, User
from budgets.periods import current_period
from budgets.tree import Tree
from governance.audiences import Audiences
from governance.models import Change, Plan
from governance.plans.drafting import Edit, create_plan, lock
from governance.plans.kinds import KINDS, subject_of
from governance.plans.review import Review
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling.models import Cluster
from scheduling.nudges import nudge

FARTHEST = timedelta(days=366)
_TIMELESS = (Change.Kind.CONTRACT, Change.Kind.WINDOW)


@transaction.atomic
def publish(*, actor: User, plan: Plan, version: int, reason: str, at: datetime | None = None) -> Plan:
    """Publish the version that the actor has seen. With a date, it is checked now and again then."""
    tree, plan = lock(plan, Plan.State.DRAFT)
    review = _locked_review(plan, Access(actor, tree), at)
    review.require_publisher()
    if version != plan.version:
        raise Conflict("Somebody has changed this plan since you opened it. Look at it again.")
    if not reason.strip():
        raise Refusal("Say why. Everyone can read the reason.", field="reason")
    if at and not clock.now() < at <= clock.now() + FARTHEST:
        raise Refusal("The date must lie in the future, and within a year.", field="at")
    if at and at >= plan.period.ends_at and any(change.kind not in _TIMELESS for change in review.changes):
        raise Refusal(f"{plan.period} will have closed by then.", field="at")
    review.require_publishable()
    plan.publisher, plan.reason, plan.failure = actor, reason.strip(), ""
    if not at:
        return _apply(review)
    plan.state, plan.publish_at = Plan.State.SCHEDULED, at.replace(microsecond=0)
    plan.save()
    audit.record(actor, "plan.schedule", f"{plan}: {plan.title}", after={"publish_at": at}, reason=reason)
    return plan


@transaction.atomic
def publish_now(
    *, actor: User, title: str, edits: Sequence[Edit], reason: str = "", period: Period | None = None
) -> Plan | None:
    """Draft and publish in one step. Returns None, and leaves no trace, if nothing would change."""
    plan = create_plan(actor=actor, title=title, period=period or current_period(), edits=edits)
    if not plan.changes.exists():
        plan.delete()
        return None
    return publish(actor=actor, plan=plan, version=plan.version, reason=reason or title)


@transaction.atomic
def unschedule(*, actor: User, plan: Plan) -> Plan:
    tree, plan = lock(plan, Plan.State.SCHEDULED)
    review = Review(plan, Access(actor, tree))
    review.require_publisher()
    audit.record(actor, "plan.unschedule", f"{plan}: {plan.title}", before={"publish_at": plan.publish_at})
    return _back_to_draft(plan)


def publish_due() -> None:
    for plan in Plan.objects.filter(state=Plan.State.SCHEDULED, publish_at__lte=clock.now()).order_by(
        "publish_at", "pk"
    ):
        with transaction.atomic():
            tree = Tree.locked()
            plan.refresh_from_db()
            if plan.state == Plan.State.SCHEDULED and plan.publish_at and plan.publish_at <= clock.now():
                _publish_or_fail(tree, plan)


def _publish_or_fail(tree: Tree, plan: Plan) -> None:
    assert plan.publisher
    people = {plan.author_id, plan.publisher.pk}
    try:
        with transaction.atomic():
            review = _locked_review(plan, Access(plan.publisher, tree))
            review.require_publishable()
            _apply(review, also_tell=people)
    except Refusal as refusal:
        plan.failure = str(refusal)
        _back_to_draft(plan)
        audit.record(None, "plan.fail", f"{plan}: {plan.title}", reason=plan.failure)
        tell(tree, [Message(Topic.PLAN, f"“{plan.title}” could not be published", plan.failure, plan.path, people)])


def _back_to_draft(plan: Plan) -> Plan:
    plan.state, plan.publisher, plan.publish_at = Plan.State.DRAFT, None, None
    plan.save()
    return plan


def _locked_review(plan: Plan, access: Access, at: datetime | None = None) -> Review:
    for cluster in Cluster.objects.filter(pk__in=plan.changes.values("cluster")).order_by("pk"):
        cluster.lock()
    return Review(plan, access, at)


def _apply(review: Review, also_tell: set[int] | None = None) -> Plan:
    plan, present, actor = review.plan, review.present, review.viewer.user
    reason = f"Plan {plan.pk}: {plan.reason}"[:500]
    for kind, batch in review.batches():
        kind.apply(batch, present, review.viewer, reason)
    plan.state, plan.publish_at = Plan.State.PUBLISHED, present.now
    plan.save()
    AuditEntry.objects.bulk_create(
        audit.entry(
            actor,
            KINDS[change.kind].action,
            subject_of(change, present),
            account=present.account(change) if change.account_id else None,
            before=KINDS[change.kind].audited(change, change.before, present),
            after=KINDS[change.kind].audited(change, change.after, present),
            reason=reason,
        )
        for change in review.changes
    )
    audit.record(
        actor, "plan.publish", f"{plan}: {plan.title}", after={"lines": len(review.changes)}, reason=plan.reason
    )
    cluster_ids = {change.cluster_id for change in review.changes}
    for cluster_id in sorted(cluster_ids):
        present.clusters[cluster_id].mark_due()
    nudge(cluster_ids)

    audiences, accounts = Audiences(present.tree), {present.account(change) for change in review.changes}
    people = {plan.author_id, *plan.requests.values_list("requester", flat=True), *(also_tell or ())}
    people.update(person for account in accounts for person in audiences.managers_on(account))
    reason = "" if plan.reason == plan.title else plan.reason
    message = Message(Topic.PLAN, f"{actor} published a plan: {plan.title}", reason, plan.path, people, accounts)
    tell(present.tree, [message], but=None if also_tell else actor)
    return plan
