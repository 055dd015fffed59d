from celery import shared_task

from portal.reports import mailing


@shared_task
def send_reports() -> None:
    mailing.send_due()
