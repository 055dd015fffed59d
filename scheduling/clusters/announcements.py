"""News about a whole cluster: a pause, an emergency stop, maintenance, a new name. Each event is one message."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from budgets.models import Account, Role, User
from budgets.periods import current_period
from budgets.tree import Tree
from notifications.messages import Message, notify
from notifications.models import Delivery, Event, Notification, Topic, Webhook
from scheduling.models import Cluster, Job


def announce(cluster: Cluster, title: str, text: str, *, actor: User, subject: str) -> None:
    tree = Tree.load()
    notify(tree, [news_of(tree, cluster, title, text, subject)], but=actor)


def news_of(tree: Tree, cluster: Cluster, title: str, text: str, subject: str) -> Message:
    """A message to the operators, and to the people and webhooks of the concerned accounts and their ancestors.

    The recipients of the last message on the same subject are added, so whoever was told of a pause is told of its end.
    """
    prefix, accounts = f"cluster:{cluster.pk}:{subject}:", concerned_accounts(tree, cluster)
    lineages = {above.id for account in accounts for above in tree.lineage(account)}
    people = {user for user, account in Role.objects.values_list("user", "account") if account in lineages}
    people.update(User.objects.filter(is_operator=True).values_list("pk", flat=True))
    people.update(_of_unfinished_jobs(cluster, "owner"))
    if last := Event.objects.filter(key__startswith=prefix).order_by("pk").last():
        versions = Event.objects.filter(key__startswith=last.key)
        people.update(Notification.objects.filter(event__in=versions).values_list("user", flat=True))
        people.update(Delivery.objects.filter(event__in=versions, webhook=None).values_list("user", flat=True))
        accounts.update(tree.get(each.account_id) for each in Webhook.objects.filter(deliveries__event=last))
    return Message(Topic.FLEET, title, text, f"/clusters/{cluster}/", people, accounts, prefix + uuid.uuid4().hex)


def with_personal_versions(news: Message, personal: Sequence[Message]) -> list[Message]:
    """The general message plus the personal ones, whose recipients are left out of the general one."""
    own = [replace(each, key=f"{news.key}:{number}", to_webhooks=False) for number, each in enumerate(personal)]
    return [*own, replace(news, people=set(news.people).difference(*(each.people for each in personal)))]


def _of_unfinished_jobs(cluster: Cluster, field: str) -> set[int]:
    return set(Job.objects.filter(state__in=Job.LIVE).eligible_for(cluster).values_list(field, flat=True).distinct())


def concerned_accounts(tree: Tree, cluster: Cluster) -> set[Account]:
    """The accounts with hours or unfinished jobs on the cluster, or all of them if it has no budgets yet.

    Last quarter's hours count too, since they hold until this one is planned.
    """
    budgets = cluster.budgets.filter(period__ends_at__gte=current_period().starts_at, own_gpu_seconds__gt=0)
    if not (ids := set(budgets.values_list("account", flat=True))):
        return {account for account in tree.in_order if not account.is_archived}
    return {tree.get(pk) for pk in ids.union(_of_unfinished_jobs(cluster, "project"))}
