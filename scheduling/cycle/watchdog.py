"""Whether a cluster's cycles succeed, and notifying its operators when they do not."""

from django.db import transaction

from budgets import clock
from notifications.fault_isolation import notify_operators
from scheduling.accounting import metering
from scheduling.models import Cluster, EngineState

CYCLE_EVERY_S = 10
"""The longest time between two cycles of a cluster, whether the first succeeded or failed."""


@transaction.atomic
def record_failure(cluster: Cluster, cause: str) -> None:
    cluster.lock()
    cluster.failing_since, cluster.failure = cluster.failing_since or clock.now(), cause
    cluster.due_at = clock.now() + clock.real(CYCLE_EVERY_S)
    cluster.save(update_fields=["failing_since", "failure", "due_at"])
    text = f"Nothing starts or is preempted there, and running jobs go on. {cause}"
    notify_of(cluster, "is failing", text, f"failing:{clock.epoch_s(cluster.failing_since)}")


def record_success(cluster: Cluster) -> None:
    """The caller holds the cluster's lock."""
    if since := cluster.failing_since:
        cluster.failing_since, cluster.failure = None, ""
        cluster.save(update_fields=["failing_since", "failure"])
        metering.record_halt(cluster, since)
        notify_of(cluster, "works again", "", f"recovered:{clock.epoch_s(since)}")


def overdue() -> list[EngineState]:
    """The clusters whose cycles neither succeed nor fail: no worker takes them, or each hangs or is killed."""
    states = EngineState.objects.filter(cluster__failing_since=None).select_related("cluster")
    return [state for state in states.defer("memory", "recent_cycles_ms") if state.is_overdue]


def record_overdue() -> None:
    """Notify the operators, and record the time since the last cycle as a halt, which no window pays for."""
    for state in overdue():
        assert state.cycled_at
        with transaction.atomic():
            state.cluster.lock()
            metering.record_halt(state.cluster, state.cycled_at)
        text = "Nothing starts or is preempted there. Check that the scheduling worker runs, and read its log."
        notify_of(state.cluster, "has stopped", text, f"overdue:{state.cycled_at}")


def notify_of(cluster: Cluster, news: str, text: str, key: str) -> None:
    notify_operators(f"The scheduler of {cluster} {news}", text, f"/clusters/{cluster}/", f"cycle:{cluster.pk}:{key}")
