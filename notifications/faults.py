"""A fault stays small: in periodic work, one item that cannot be handled is set aside, and the rest goes on."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from django.db import IntegrityError, connection, transaction
from django.db.models import Q
from django.utils import timezone

from budgets import clock
from budgets.models import User
from notifications.messages import Message, notify
from notifications.models import Topic

logger = logging.getLogger(__name__)


@contextmanager
def set_aside_on_error(work: str, path: str = "/") -> Iterator[None]:
    """Put it round one item's work, named as in "return loan 12". An exception ends that work alone.

    It is logged and reported. Within a transaction, what the item wrote is undone; outside one, the work opens its own.
    The next run meets the item again.
    """
    try:
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            yield
    except Exception as error:
        logger.exception("Could not %s.", work)
        # The error's own text can quote what people typed, and this message also goes to webhooks.
        report_fault(work, f"It met an error ({type(error).__name__}), which the worker’s log has in full.", path)


def report_fault(work: str, cause: str, path: str) -> None:
    """Tell the operators and administrators, once a day for each piece of work."""
    key = f"fault:{timezone.localdate(clock.now())}:{hashlib.sha256(work.encode()).hexdigest()}"
    staff = User.objects.filter(Q(is_operator=True) | Q(is_superuser=True)).values_list("pk", flat=True)
    message = Message(
        Topic.FLEET, f"Tranche could not {work}", f"{cause} All other work goes on.", path, list(staff), key=key
    )
    # Another worker may be reporting the same at this moment.
    with suppress(IntegrityError), transaction.atomic():
        notify(None, [message])
