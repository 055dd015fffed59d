"""How a cluster's GPUs are being used right now."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from django.db.models import Case, Count, F, Sum, Value, When

from budgets import clock
from scheduling.models import Attempt, Cluster, Node


class Use(StrEnum):
    PROTECTED = "protected"
    PREEMPTIBLE = "preemptible"
    FREE = "free class"
    LEAVING = "leaving"
    FOREIGN = "used by others"
    IDLE = "idle"
    UNAVAILABLE = "unavailable"


@dataclass
class NodeUse:
    node: Node
    gpus: Counter[Use] = field(default_factory=Counter)
    job_ids: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Occupancy:
    cluster: Cluster
    nodes: list[NodeUse]
    gpus: Counter[Use]
    running_jobs: int
    queued_jobs: int
    queued_gpus: int

    @property
    def held_gpus(self) -> int:
        return sum(self.gpus[use] for use in (Use.PROTECTED, Use.PREEMPTIBLE, Use.FREE, Use.LEAVING))


def use_of(attempt: Attempt, now: datetime) -> Use:
    if attempt.leave_by:
        return Use.LEAVING
    if not attempt.protection_s:
        return Use.FREE
    return Use.PREEMPTIBLE if attempt.protected_until and attempt.protected_until <= now else Use.PROTECTED


def occupancy(cluster: Cluster) -> Occupancy:
    nodes = {node.name: NodeUse(node) for node in cluster.nodes.defer("labels", "taints")}
    use = Case(
        When(leave_by__isnull=False, then=Value(Use.LEAVING.value)),
        When(protection_s=0, then=Value(Use.FREE.value)),
        When(protected_until__lte=clock.now(), then=Value(Use.PREEMPTIBLE.value)),
        default=Value(Use.PROTECTED.value),
    )
    live = cluster.attempts.filter(ended_at=None)
    attempts = list(live.order_by().values_list("job", "nodes", "job__gpus_per_replica", use))
    for job_id, names, gpus, how in attempts:
        for name in names:
            nodes[name].gpus[Use(how)] += gpus
            if nodes[name].job_ids[-1:] != [job_id]:
                nodes[name].job_ids.append(job_id)
    present = [each for each in nodes.values() if each.node.health != Node.Health.MISSING or each.job_ids]
    total: Counter[Use] = Counter()
    for each in present:
        each.gpus[Use.FOREIGN] = each.node.foreign_gpus
        each.gpus[Use.IDLE if each.node.is_available else Use.UNAVAILABLE] = max(0, each.node.gpus - each.gpus.total())
        total.update(each.gpus)
    queued = cluster.queued_jobs().aggregate(
        jobs=Count("*"), gpus=Sum(F("replicas") * F("gpus_per_replica"), default=0)
    )
    return Occupancy(cluster, present, +total, len(attempts), queued["jobs"], queued["gpus"])
