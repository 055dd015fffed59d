"""Discussing plans and requests. Anyone may, and everyone sees it."""

from django.db import transaction

from budgets.errors import Refusal
from budgets.models import User
from budgets.tree import Tree
from governance.models import BudgetRequest, Comment, Plan
from governance.recipients import Recipients
from notifications.messages import Message, notify
from notifications.models import Topic

MAX_LENGTH = 4000


@transaction.atomic
def add_comment(*, actor: User, subject: Plan | BudgetRequest, text: str) -> Comment:
    if not 0 < len(text := text.strip()) <= MAX_LENGTH:
        raise Refusal(f"A comment has 1 to {MAX_LENGTH:,} characters.", field="text")
    tree, people = Tree.load(), set(subject.comments.values_list("author", flat=True))
    if isinstance(subject, Plan):
        people |= {subject.author_id, *subject.changes.values_list("editor", flat=True).order_by().distinct()}
        lines = subject.changes.exclude(account=None).values_list("account", flat=True).order_by().distinct()
        accounts = [tree.get(pk) for pk in lines]
        message = Message(Topic.PLAN, f"{actor} commented on “{subject.title}”", text, subject.path, people, accounts)
    else:
        people |= {subject.requester_id, *Recipients(tree).managers(subject.held_by)}
        title = f"{actor} commented on the request of {subject.project}"
        message = Message(Topic.DECISION, title, text, subject.path, people, [subject.project])
    notify(tree, [message], but=actor)
    return subject.comments.create(author=actor, text=text)
