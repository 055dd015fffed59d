from celery import shared_task

from notifications import delivering


@shared_task
def deliver() -> None:
    delivering.deliver_due()
