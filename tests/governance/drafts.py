"""Writing and publishing drafts in few words."""

from budgets.access import Access
from budgets.periods import current_period
from governance.plans import drafts, edits, publishing
from governance.plans.review import Review
from tests.lab import HOUR


def lines(lab, hours, **options):
    return [edits.hours(lab.cluster, each.pk, h and round(h * HOUR), **options) for each, h in hours.items()]


def draft(lab, hours, period=None, **options):
    changes = lines(lab, hours, **options)
    return drafts.create_plan(actor=lab.leader, title="A draft", period=period or current_period(), edits=changes)


def edit(lab, plan, hours, actor=None):
    return drafts.edit_plan(actor=actor or lab.leader, plan=plan, edits=lines(lab, hours))


def publish(lab, plan, **options):
    plan.refresh_from_db()
    return publishing.publish(actor=lab.leader, plan=plan, version=plan.version, reason="Why", **options)


def figures(plan):
    return {each.account.name: each.after and each.after / HOUR for each in plan.changes.filter(kind="hours")}


def review(lab, plan):
    plan.refresh_from_db()
    return Review(plan, Access(lab.leader))
