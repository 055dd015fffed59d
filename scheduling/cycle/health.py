"""Whether a cluster's cycles succeed, and telling its operators when they do not."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q

from budgets import clock
from budgets.models import User
from notifications.messages import Message, notify
from notifications.models import Topic
from scheduling.models import Cluster, EngineState, Job, SetAside

RETRY_AFTER_S = 10


@transaction.atomic
def record_failure(cluster: Cluster, cause: str) -> None:
    cluster.lock()
    cluster.failing_since, cluster.failure = cluster.failing_since or clock.now(), cause
    cluster.due_at = clock.now() + clock.real(RETRY_AFTER_S)
    cluster.save(update_fields=["failing_since", "failure", "due_at"])
    text = f"{cause} Nothing starts or is preempted there, and running jobs go on. The worker's log has the details."
    _tell(cluster, f"The scheduler of {cluster} is failing", text, f"failing:{clock.epoch_s(cluster.failing_since)}")


def record_success(cluster: Cluster) -> None:
    """The caller holds the cluster's lock."""
    if since := cluster.failing_since:
        cluster.failing_since, cluster.failure = None, ""
        cluster.save(update_fields=["failing_since", "failure"])
        _tell(cluster, f"The scheduler of {cluster} works again", "", f"recovered:{clock.epoch_s(since)}")


def overdue() -> list[EngineState]:
    """Those whose cycles neither succeed nor fail: no worker takes them, or each hangs or is killed."""
    states = EngineState.objects.filter(cluster__failing_since=None).select_related("cluster")
    return [state for state in states.defer("memory", "recent_cycles_ms") if state.is_overdue]


def tell_of_overdue() -> None:
    for state in overdue():
        text = "Nothing starts or is preempted there. Check that the scheduling worker runs, and read its log."
        _tell(state.cluster, f"The scheduler of {state.cluster} has stopped", text, f"overdue:{state.cycled_at}")


def tell_of_set_aside(cluster: Cluster, rows: Sequence[SetAside]) -> None:
    first, more = rows[0], f" and {len(rows) - 1:,} more" * (len(rows) > 1)
    owners = Job.objects.filter(pk__in=[row.job_id for row in rows]).values_list("owner", flat=True)
    title = f"The scheduler of {cluster} has set aside job {first.job_id}{more}"
    _tell(cluster, title, f"{first.reason.text} All other jobs go on.", f"set-aside:{first.job_id}", list(owners))


def _tell(cluster: Cluster, title: str, text: str, key: str, owners: Sequence[int] = ()) -> None:
    operators = User.objects.filter(Q(is_operator=True) | Q(is_superuser=True)).values_list("pk", flat=True)
    people, path = {*operators, *owners}, f"/clusters/{cluster}/"
    notify(None, [Message(Topic.FLEET, title, text, path, people, key=f"cycle:{cluster.pk}:{key}")])
