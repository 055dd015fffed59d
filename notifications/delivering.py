"""Sending what is due. A message is tried again only when it is certain not to have arrived, so none comes twice."""

import logging
import time
from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef, Q

from budgets import clock
from notifications import email, webhooks
from notifications.errors import NotDelivered, Unconfirmed
from notifications.models import Attachment, Delivery

RETRY_AFTER_S = (10, 60, 300, 900, 3600, 3 * 3600, 8 * 3600)
TURN_S = 30
State = Delivery.State

logger = logging.getLogger(__name__)


def deliver_due() -> None:
    """Once a webhook or the mail server has failed, its other messages wait, so that it holds nobody else up."""
    due = Delivery.objects.filter(state=State.WAITING, due_at__lte=clock.now()).order_by("due_at", "pk")
    deadline = time.monotonic() + TURN_S
    while time.monotonic() < deadline and (delivery := due.select_related("event", "user", "webhook").first()):
        # It is claimed as unconfirmed, which is the truth if this process dies while it sends.
        claim = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING, attempts=delivery.attempts)
        if not claim.update(state=State.UNCONFIRMED, attempts=delivery.attempts + 1, due_at=clock.now()):
            continue
        outcome = _attempt(delivery)
        Delivery.objects.filter(pk=delivery.pk).update(**outcome)
        if outcome["state"] in (State.WAITING, State.UNCONFIRMED):
            due = due.exclude(webhook=delivery.webhook)
    _drop_needless_attachments()


def _drop_needless_attachments() -> None:
    """A message that another worker has just claimed may yet come back to wait."""
    pending = Q(state=State.WAITING) | Q(due_at__gt=clock.now() - timedelta(hours=1))
    is_needed = Exists(Delivery.objects.filter(pending, event=OuterRef("event")))
    # Reading first spares SQLite's write lock, every few seconds.
    if needless := list(Attachment.objects.filter(~is_needed).values_list("pk", flat=True)):
        Attachment.objects.filter(pk__in=needless).delete()


def _attempt(delivery: Delivery) -> dict[str, object]:
    event = delivery.event
    link = f"{settings.SITE_URL}{event.path}"
    try:
        if delivery.webhook:
            webhooks.post(delivery.webhook, event, link)
        elif delivery.user:
            email.send(delivery.user, event, link)
    except Unconfirmed as error:
        return {"state": State.UNCONFIRMED, "error": str(error)[:300]}
    except NotDelivered as error:
        if error.may_retry and delivery.attempts < len(RETRY_AFTER_S):
            wait = timedelta(seconds=max(RETRY_AFTER_S[delivery.attempts], error.retry_after_s))
            return {"state": State.WAITING, "error": str(error)[:300], "due_at": clock.now() + wait}
        logger.warning("Gave up on a message for %s. %s", delivery.webhook or delivery.user, error)
        return {"state": State.FAILED, "error": str(error)[:300]}
    return {"state": State.SENT, "error": ""}
