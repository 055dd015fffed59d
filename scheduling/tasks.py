from celery import shared_task

from budgets import clock, database
from notifications.faults import set_aside_on_error
from scheduling import cycle_health, heralds, metering, nudges, standings
from scheduling.cycle import run_cycle
from scheduling.models import Cluster


@shared_task
def cycle(cluster_id: int) -> None:
    nudges.acknowledge(cluster_id)
    # A broker may outlive a database, and so hold a nudge for a cluster that is no more.
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        run_cycle(cluster)


@shared_task
def tick() -> None:
    nudges.nudge(Cluster.objects.filter(due_at__lte=clock.now()).values_list("pk", flat=True))


@shared_task
def meter() -> None:
    for cluster in Cluster.objects.all():
        with set_aside_on_error(f"meter {cluster}", f"/clusters/{cluster}/"):
            metering.meter(cluster)


@shared_task
def explain() -> None:
    standings.refresh_due()


@shared_task
def warn() -> None:
    cycle_health.tell_of_overdue()
    heralds.warn_of_ending_sessions()


@shared_task
def analyse() -> None:
    database.analyse()
