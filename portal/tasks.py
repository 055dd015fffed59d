from celery import shared_task

from portal import retention


@shared_task
def prune() -> None:
    retention.prune()
