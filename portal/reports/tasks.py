from celery import shared_task

from governance import dates
from portal.reports import mailing


@shared_task
def send_reports() -> None:
    dates.catch_up()
    mailing.send_due()
