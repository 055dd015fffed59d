"""Notifying people. Messages are written in the caller's transaction, so a rollback sends nothing."""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from django.conf import settings
from django.db import transaction

from budgets.errors import Refusal
from budgets.models import Account, User
from budgets.tree import Tree
from notifications.models import FREQUENT, Delivery, Event, Notification, Preference, Topic, Webhook


@dataclass(frozen=True)
class Message:
    topic: Topic
    title: str
    text: str
    path: str
    people: Collection[int]
    accounts: Collection[Account] = ()
    """The webhooks of these accounts, and of those above them, get it. With none, only the lab's webhooks do."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    to_webhooks: bool = True
    """False for a personal version of news that webhooks get in another message."""
    other_topics: Collection[Topic] = ()
    """An event of several kinds is one message. Webhooks that listen to any of these hear of it too."""

    def is_for(self, webhook: Webhook) -> bool:
        return self.to_webhooks and not {self.topic, *self.other_topics}.isdisjoint(webhook.topics)


@transaction.atomic(savepoint=False)
def notify(tree: Tree | None, messages: Iterable[Message], *, but: User | None = None) -> None:
    """Queue the messages whose keys are new, for all their people `but` the one who acted.

    Callers that could send the same key at the same time must hold a common lock.
    """
    new = {message.key: message for message in messages}
    for key in Event.objects.filter(key__in=list(new)).values_list("key", flat=True):
        del new[key]
    if not new:
        return
    events = Event.objects.bulk_create(
        Event(key=key, topic=each.topic, title=" ".join(each.title.split()), text=each.text, path=each.path)
        for key, each in new.items()
    )
    named = {person for message in new.values() for person in message.people} - {but.pk if but else None}
    emails = dict(User.objects.filter(pk__in=named, is_active=True).values_list("pk", "email"))
    chosen = {(each.user_id, each.topic): each for each in Preference.objects.filter(user__in=emails)}
    webhooks, notifications, deliveries = list(Webhook.objects.all()), [], []
    for event, message in zip(events, new.values(), strict=True):
        for person in sorted(emails.keys() & set(message.people)):
            preference = chosen.get((person, message.topic)) or _by_default(person, message.topic)
            if preference.in_inbox:
                notifications.append(Notification(event=event, user_id=person))
            if preference.by_email and emails[person] and settings.SENDS_EMAIL:
                deliveries.append(Delivery(event=event, user_id=person))
        if listening := [each for each in webhooks if message.is_for(each)]:
            tree = tree or Tree.load()
            reach = {above.id for each in message.accounts or [tree.root] for above in tree.lineage(each)}
            deliveries += [Delivery(event=event, webhook=each) for each in listening if each.account_id in reach]
    Notification.objects.bulk_create(notifications)
    Delivery.objects.bulk_create(deliveries)


def _by_default(user_id: int, topic: str) -> Preference:
    return Preference(user_id=user_id, topic=topic, by_email=topic not in FREQUENT)


def preferences_of(user: User) -> list[Preference]:
    """One preference for every topic, stored or default."""
    stored = {preference.topic: preference for preference in user.preferences.all()}
    return [stored.get(topic) or _by_default(user.pk, topic) for topic in Topic.values]


@transaction.atomic
def set_preferences(*, user: User, choices: Mapping[str, tuple[bool, bool]]) -> None:
    """Store for each topic whether it goes to the inbox, and whether by e-mail."""
    for topic, (in_inbox, by_email) in choices.items():
        if topic not in Topic.values:
            raise Refusal(f"There is no topic “{topic}”.", field="topic")
        user.preferences.update_or_create(topic=topic, defaults={"in_inbox": in_inbox, "by_email": by_email})


def mark_read(*, user: User, ids: Sequence[int] | None = None) -> None:
    unread = user.notifications.filter(is_read=False)
    (unread if ids is None else unread.filter(pk__in=ids)).update(is_read=True)
