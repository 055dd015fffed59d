from celery import shared_task

from budgets import periods
from governance import alerts, loans
from governance.plans import publishing
from governance.quarters import reminders


@shared_task
def keep_dates() -> None:
    loans.settle_due()
    publishing.publish_due()


@shared_task
def raise_alerts() -> None:
    periods.make_next_period()
    alerts.raise_alerts()
    reminders.remind()
