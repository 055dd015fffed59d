from celery import shared_task

from governance import due_events
from portal.reports import mailing


@shared_task
def send_reports() -> None:
    due_events.catch_up()
    mailing.send_due()
