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
    """Log and report an exception instead of raising it. `work` names one item's work, as in "return loan 12".

    Inside a transaction, what the item wrote is rolled back. Outside one, the work must open its own.
    """
    try:
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            yield
    except Exception as error:
        logger.exception("Could not %s.", work)
        report_fault(work, describe_error(error), path)


def describe_error(error: Exception) -> str:
    """Name only its type: its text can quote what people typed, and this sentence reaches pages and webhooks."""
    return f"Tranche met an error ({type(error).__name__}). The server’s log has the details."


def report_fault(work: str, cause: str, path: str) -> None:
    """Notify the operators, once a day for each piece of work."""
    key = f"fault:{timezone.localdate(clock.now())}:{hashlib.sha256(work.encode()).hexdigest()}"
    notify_operators(f"Tranche could not {work}", f"{cause} All other work goes on.", path, key)


def notify_operators(title: str, text: str, path: str, key: str) -> None:
    """Notify operators and administrators, unless a message with this key has been sent."""
    operators = User.objects.filter(Q(is_operator=True) | Q(is_superuser=True)).values_list("pk", flat=True)
    # Another worker may be sending the same at this moment.
    with suppress(IntegrityError), transaction.atomic():
        notify(None, [Message(Topic.FLEET, title, text, path, list(operators), key=key)])
