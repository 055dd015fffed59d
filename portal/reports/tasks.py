from celery import shared_task


@shared_task
def send_reports() -> None:
    """At the end of a quarter."""
