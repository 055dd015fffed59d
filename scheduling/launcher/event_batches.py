"""Recording a launcher's batch of events so that one which is malformed, or fails, does not hold up the others."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import InterfaceError, OperationalError

from budgets.errors import Refusal
from launchers.protocol import Event
from notifications.faults import report_fault
from scheduling.launcher.events import record_events
from scheduling.launcher.feed import Fenced
from scheduling.models import Cluster

_FAIL_THE_BATCH = (Fenced, InterfaceError, OperationalError)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnrecordedEvent:
    attempt: int | None
    reason: str


@dataclass(frozen=True)
class EventReceipt:
    unknown_attempts: list[int]
    not_recorded: list[UnrecordedEvent]


def record_batch(
    cluster: Cluster, *, epoch: int, sent_at: datetime, events: Sequence[Event], malformed: Sequence[UnrecordedEvent]
) -> EventReceipt:
    """Record the events together, or if that fails one by one. The operators are told of those that are left.

    A batch that holds nothing but invalid events is refused, as any other invalid request is.
    """
    unknown, failed, errors = set[int](), list(malformed), list[Exception]()

    def why_not_recorded(some: Sequence[Event]) -> str:
        try:
            unknown.update(record_events(cluster, epoch=epoch, sent_at=sent_at, events=some))
        except _FAIL_THE_BATCH:
            raise
        except Refusal as refusal:
            return str(refusal)
        except Exception as error:
            errors.append(error)
            logger.exception("Could not record the events of attempts %s.", sorted({each.attempt for each in some}))
            return f"Tranche met an error ({type(error).__name__}), which the server’s log has in full."
        return ""

    if why_not_recorded(events):
        for event in sorted(events, key=lambda event: event.at):
            if reason := why_not_recorded([event]):
                failed.append(UnrecordedEvent(event.attempt, reason))
    if failed:
        cause = f"The first is of attempt {failed[0].attempt}: {failed[0].reason}"
        report_fault(f"record some events from the launcher of {cluster}", cause, f"/clusters/{cluster}/launcher/")
        if not errors and len(failed) == len(events) + len(malformed):
            raise Refusal(failed[0].reason, field="events")
    return EventReceipt(sorted(unknown), failed)
