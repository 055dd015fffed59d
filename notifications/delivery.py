"""Sending what is due. A message is tried again only when it is certain not to have arrived, so none comes twice.

Each webhook, and the mail server, gets one message at a time, in a thread that does nothing but talk to it. So one that
hangs delays no other, nor the worker. All work on the database stays in the worker's own thread.
"""

import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from threading import Thread

from django.conf import settings
from django.db.models import Exists, OuterRef, Q

from budgets import clock
from notifications import email, webhooks
from notifications.errors import NotDelivered, Unconfirmed
from notifications.fault_isolation import describe_error, report_fault
from notifications.models import Attachment, Delivery

RETRY_AFTER_S = (10, 60, 300, 900, 3600, 3 * 3600, 8 * 3600)
MAX_RUN_S = 10
PATH = "/integrations/"
State = Delivery.State
Destination = int | None
"""A webhook's id, or None for the mail server."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Sending:
    delivery: Delivery
    answer: Future[None]


_under_way: dict[Destination, _Sending] = {}


def deliver_due(patience_s: float = 30) -> None:
    """Send what is due. An answer that takes longer than `patience_s` is left for a later call to record.

    Once a destination has failed, its other messages wait for the next call.
    """
    deadline, failed = time.monotonic() + MAX_RUN_S, set[Destination]()
    overdue = {each.answer for each in _under_way.values()}
    while True:
        for destination in [key for key, each in _under_way.items() if each.answer.done()]:
            if not _record(_under_way.pop(destination)):
                failed.add(destination)
        while time.monotonic() < deadline and (delivery := _next_due(but={*failed, *_under_way})):
            _start(delivery)
        awaited = {each.answer for each in _under_way.values()} - overdue
        if not wait(awaited, patience_s, FIRST_COMPLETED).done:
            break
    _drop_needless_attachments()


def _next_due(but: Collection[Destination]) -> Delivery | None:
    due = Delivery.objects.filter(state=State.WAITING, due_at__lte=clock.now()).order_by("due_at", "pk")
    for destination in but:
        due = due.exclude(webhook=destination)
    return due.select_related("event", "user", "webhook").first()


def _start(delivery: Delivery) -> None:
    # It is claimed as unconfirmed, which is the truth if this process dies while it sends.
    claim = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING, attempts=delivery.attempts)
    if not claim.update(state=State.UNCONFIRMED, attempts=delivery.attempts + 1, due_at=clock.now(), error=""):
        return
    event, answer = delivery.event, Future[None]()
    link = f"{settings.SITE_URL}{event.path}"
    if delivery.webhook:
        send = partial(webhooks.post, delivery.webhook, event, link)
    else:
        assert delivery.user
        send = partial(email.send, delivery.user, event, link, list(Attachment.objects.filter(event=event)))
    _under_way[delivery.webhook_id] = _Sending(delivery, answer)
    # Not a pool: enough hanging servers would fill it, and it would keep the worker from stopping.
    Thread(target=_send, args=(send, answer), daemon=True).start()


def _send(send: Callable[[], None], answer: Future[None]) -> None:
    try:
        send()
    except Exception as error:
        answer.set_exception(error)
    else:
        answer.set_result(None)


def _record(sending: _Sending) -> bool:
    """Store the result. Returns whether it is final, so that the destination can be sent its next message."""
    delivery, error = sending.delivery, sending.answer.exception()
    work = f"post to the webhook “{delivery.webhook}”" if delivery.webhook else f"send e-mail to {delivery.user}"
    if isinstance(error, Exception) and not isinstance(error, NotDelivered | Unconfirmed):
        # Both senders raise Unconfirmed for a failure after the message has left, so this one came before.
        logger.error("Could not %s.", work, exc_info=error)
        error = NotDelivered(describe_error(error))
        report_fault(work, str(error), PATH)
    state, due_at = State.UNCONFIRMED if error else State.SENT, clock.now()
    if isinstance(error, NotDelivered):
        if error.may_retry and delivery.attempts < len(RETRY_AFTER_S):
            state = State.WAITING
            due_at += timedelta(seconds=max(RETRY_AFTER_S[delivery.attempts], error.retry_after_s))
        else:
            state = State.FAILED
            logger.warning("Could not %s. %s", work, error)
            if delivery.webhook:
                report_fault(work, f"{error} The message is given up.", PATH)
    Delivery.objects.filter(pk=delivery.pk).update(state=state, due_at=due_at, error=str(error or "")[:300])
    return state in (State.SENT, State.FAILED)


def _drop_needless_attachments() -> None:
    """Keep an attachment for an hour after its last try, because another worker may be sending it."""
    pending = Q(state=State.WAITING) | Q(due_at__gt=clock.now() - timedelta(hours=1))
    is_needed = Exists(Delivery.objects.filter(pending, event=OuterRef("event")))
    # Reading first spares SQLite's write lock, every few seconds.
    if needless := list(Attachment.objects.filter(~is_needed).values_list("pk", flat=True)):
        Attachment.objects.filter(pk__in=needless).delete()
