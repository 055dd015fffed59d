from celery import shared_task

from governance import due_events
from portal.reports import quarterly_email


@shared_task
def send_reports() -> None:
    due_events.catch_up()
    quarterly_email.send_due()
