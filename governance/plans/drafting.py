"""Writing drafts. Anyone may put into any draft what they could decide themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import transaction

from budgets import audit, clock
from budgets.access import Access
from budgets.errors import Conflict, Forbidden, Refusal
from budgets.models import Period, User
from budgets.tree import Tree
from governance.models import BudgetRequest, Change, Plan
from governance.plans.kinds import KINDS, subject_of
from governance.plans.present import Present
from governance.plans.review import Review
from notifications.models import Topic
from notifications.telling import Message, tell
from scheduling import windows

MAX_CHANGES = 20_000
UNSEEN: Any = object()


@dataclass(frozen=True)
class Edit:
    change: Change
    """Not saved: what it is about, and its value `after`."""
    seen: Any = UNSEEN
    """The value that its editor started from: the draft's, or else the one in force."""


class Overtaken(Conflict):
    """Somebody else has changed a line since its editor saw it."""

    def __init__(self, change: Change, shown: Any, message: str) -> None:
        super().__init__(message)
        self.change, self.shown = change, shown


def may_draft(access: Access) -> bool:
    return access.divides_hours or access.is_operator


def require_drafter(access: Access) -> None:
    if not may_draft(access):
        raise Forbidden("Plans are written by the managers of the lab and of its programmes, and by operators.")


@transaction.atomic
def create_plan(*, actor: User, title: str, period: Period, edits: Sequence[Edit] = ()) -> Plan:
    require_drafter(Access(actor))
    if not (title := " ".join(title.split())):
        raise Refusal("A plan needs a title.", field="title")
    plan = Plan.objects.create(title=title[:200], period=period, author=actor)
    return edit_plan(actor=actor, plan=plan, edits=edits) if edits else plan


@transaction.atomic
def edit_plan(*, actor: User, plan: Plan, edits: Sequence[Edit], version: int | None = None) -> Plan:
    """All edits or none. One that sets a line back to what is in force takes it out of the plan.

    Nobody's line is overwritten unseen: an edit says what it saw there, or the caller names the plan's version.
    """
    tree, plan = lock(plan, Plan.State.DRAFT)
    access, present = Access(actor, tree), Present(tree, plan.period)
    require_drafter(access)
    if version is not None and version != plan.version:
        raise Conflict(f"Somebody has changed this plan: it is at version {plan.version}, not {version}.")
    lines = {change.key: change for change in plan.changes.select_related("editor")}
    if len({edit.change.key for edit in edits}) < len(edits):
        raise Refusal("A line is listed twice.", field="budgets")
    dropped, added = [], []
    for edit in edits:
        change, kind, line = edit.change, KINDS[edit.change.kind], lines.get(edit.change.key)
        kind.require_authority(change, present, access)
        if change.kind == Change.Kind.HOURS and change.after is None and present.account(change).is_project:
            change.after = 0
        kind.check(change, present)
        change.plan, change.editor, change.before = plan, actor, kind.current(change, present)
        shown = line.after if line else change.before
        if change.after == shown:
            continue
        is_anothers = line is not None and line.editor_id != actor.pk and version is None
        if is_anothers if edit.seen is UNSEEN else edit.seen != shown:
            who, words = line.editor if line else "Somebody", kind.words(change, shown, present)
            raise Overtaken(change, shown, f"{who} has just set {subject_of(change, present)} to {words}.")
        dropped += [line.pk] if line else []
        added += [change] if change.after != change.before else []
    if len(lines) - len(dropped) + len(added) > MAX_CHANGES:
        raise Refusal(f"A plan has at most {MAX_CHANGES:,} lines.")
    if dropped or added:
        Change.objects.filter(pk__in=dropped).delete()
        Change.objects.bulk_create(added)
        _count_edit(plan)
    return plan


@transaction.atomic
def drop_change(*, actor: User, change: Change) -> Plan:
    tree, plan = lock(change.plan, Plan.State.DRAFT)
    if not Review(plan, Access(actor, tree)).may_drop(change):
        raise Forbidden("Only the plan's author, or somebody who could make this change, can drop it.")
    if not plan.changes.filter(pk=change.pk).delete()[0]:
        raise Conflict("Somebody has just changed this line.")
    return _count_edit(plan)


@transaction.atomic
def keep_figures(*, actor: User, plan: Plan, version: int) -> Plan:
    """Accept that what is in force has changed since the draft was written, and let the draft's values replace it."""
    tree, plan = lock(plan, Plan.State.DRAFT, version=version)
    access, present = Access(actor, tree), Present(tree, plan.period)
    require_drafter(access)
    for change in plan.changes.select_related("window"):
        kind = KINDS[change.kind]
        if (current := kind.current(change, present)) != change.before:
            kind.require_authority(change, present, access)
            change.before = current
            if current == change.after:
                change.delete()
            else:
                change.save(update_fields=["before"])
    return _count_edit(plan)


@transaction.atomic
def rename(*, actor: User, plan: Plan, title: str) -> Plan:
    tree, plan = lock(plan, Plan.State.DRAFT)
    Review(plan, Access(actor, tree)).require_keeper()
    if not title.strip():
        raise Refusal("A plan needs a title.", field="title")
    plan.title = " ".join(title.split())[:200]
    plan.save(update_fields=["title"])
    return plan


@transaction.atomic
def discard(*, actor: User, plan: Plan) -> Plan:
    """It stays on record. Requests that were granted through it are open again."""
    tree, plan = lock(plan, Plan.State.DRAFT)
    Review(plan, Access(actor, tree)).require_keeper()
    plan.state = Plan.State.DISCARDED
    plan.save(update_fields=["state"])
    text = f"The plan that was to grant it, “{plan.title}”, has been discarded."
    reopened = [
        Message(Topic.DECISION, "Your request is open again", text, each.path, [each.requester_id], [each.project])
        for each in plan.requests.select_related("project")
    ]
    plan.requests.update(state=BudgetRequest.State.OPEN, granted=0, decider=None, decided_at=None, reason="", plan=None)
    tell(tree, reopened)
    audit.record(actor, "plan.discard", f"{plan}: {plan.title}")
    return plan


@transaction.atomic
def draft_revert(*, actor: User, plan: Plan) -> Plan:
    """A new draft that sets all that a published plan changed back to what it was."""
    tree, plan = lock(plan, Plan.State.PUBLISHED)
    present, edits = Present(tree, plan.period), []
    for old in plan.changes.select_related("window"):
        window = old.window and (windows.successor_of(old.window) or old.window)
        keys = {"kind": old.kind, "cluster_id": old.cluster_id, "account_id": old.account_id, "term": old.term}
        after = old.before
        if old.kind == Change.Kind.PHASES:
            after = [span for span in after if span[1] > clock.epoch_s(present.now)]
        edits.append(Edit(Change(window=window, after=after, **keys)))
    draft = create_plan(actor=actor, title=f"Revert “{plan.title}”", period=plan.period, edits=edits)
    draft.reverts = plan
    draft.save(update_fields=["reverts"])
    return draft


def lock(plan: Plan, state: str, *, version: int | None = None) -> tuple[Tree, Plan]:
    """The tree's lock guards plans too. Returns both as they stand now, if the plan is as expected."""
    tree = Tree.locked()
    plan = Plan.objects.select_related("period", "author", "publisher").get(pk=plan.pk)
    if plan.state != state:
        raise Conflict(f"This plan is {'a draft' if plan.state == Plan.State.DRAFT else plan.state}.")
    if version is not None and version != plan.version:
        raise Conflict("Somebody has changed this plan since you opened it. Look at it again.")
    return tree, plan


def _count_edit(plan: Plan) -> Plan:
    plan.version, plan.failure = plan.version + 1, ""
    plan.save(update_fields=["version", "failure"])
    return plan
