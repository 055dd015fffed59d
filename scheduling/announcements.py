"""News about a whole cluster: a pause, an emergency stop, maintenance, a new name. Each event is one message."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import replace

from budgets.models import Account, Budget, Role, User
from budgets.periods import current_period
from budgets.tree import Tree
from notifications.models import Event, Topic, Webhook
from notifications.telling import Message, tell
from scheduling.models import Cluster, Job


def announce(
    cluster: Cluster,
    title: str,
    text: str,
    *,
    actor: User,
    subject: str,
    path: str = "",
    other_topics: Collection[Topic] = (),
    personal: Sequence[Message] = (),
) -> None:
    """Tell the operators, and the people and webhooks of every project that the cluster concerns and of all above it.

    Whoever heard the last news on the same subject hears this too, so the end of a pause reaches all whom its start
    did. Those who get one of the personal messages get that instead.
    """
    tree, prefix = Tree.load(), f"cluster:{cluster.pk}:{subject}:"
    accounts = concerned_accounts(tree, cluster)
    lineages = {above.id for account in accounts for above in tree.lineage(account)}
    people = {user for user, account in Role.objects.values_list("user", "account") if account in lineages}
    people.update(User.objects.filter(is_operator=True).values_list("pk", flat=True))
    people.update(cluster.among(Job.objects.filter(state__in=Job.LIVE)).values_list("owner", flat=True).distinct())
    if last := Event.objects.filter(key__startswith=prefix).order_by("pk").last():
        told = Event.objects.filter(key__startswith=last.key)
        people.update(User.objects.filter(notifications__event__in=told).values_list("pk", flat=True))
        people.update(last.deliveries.exclude(user=None).values_list("user", flat=True))
        accounts.update(tree.get(each.account_id) for each in Webhook.objects.filter(deliveries__event=last))
    people -= {person for message in personal for person in message.people}
    key, path = prefix + uuid.uuid4().hex, path or f"/clusters/{cluster}/"
    own = [replace(each, key=f"{key}:{number}", to_webhooks=False) for number, each in enumerate(personal)]
    news = Message(Topic.FLEET, title, text, path, people, accounts, key, other_topics=other_topics)
    tell(tree, [*own, news], but=actor)


def concerned_accounts(tree: Tree, cluster: Cluster) -> set[Account]:
    """Those with hours or unfinished jobs there. A cluster whose hours have not been divided concerns them all.

    Last quarter's hours count too, since they hold until this one is planned.
    """
    budgets = Budget.objects.filter(
        cluster=cluster, period__ends_at__gte=current_period().starts_at, own_gpu_seconds__gt=0
    )
    if not (ids := set(budgets.values_list("account", flat=True))):
        return {account for account in tree.in_order if not account.is_archived}
    ids.update(cluster.among(Job.objects.filter(state__in=Job.LIVE)).values_list("project", flat=True).distinct())
    return {tree.get(pk) for pk in ids}
