from celery import shared_task

from notifications import delivery

# The same worker keeps the queues' standings fresh.
PATIENCE_S = 1


@shared_task
def deliver() -> None:
    delivery.deliver_due(PATIENCE_S)
