"""Telling that a new job cannot start yet, from the stored standing of one like it."""

from django.db.models import Exists, F, OuterRef, QuerySet
from django.db.models.functions import Lower

from budgets.prepared import prepared
from scheduling.models import Cluster, Job, Standing

_ABOUT_TO_MOVE = ("victims-leaving", "backing-off", "next-cycle")


def is_behind_its_like(job: Job, cluster: Cluster) -> bool:
    """Whether a new job joins a large queue behind one that is the same, and that has at least as good a claim."""
    terms = job.replicas, job.gpus_per_replica, job.cpu_millis, job.memory_mib, job.min_runtime_s, job.priority
    is_plain = not (job.labels or job.tolerations or job.one_per_node)
    return is_plain and bool(_likes_behind(cluster.pk, job.project_id, job.owner_id, str(job.job_class), *terms))


@prepared
def _likes_behind(cluster: int, project: int, owner: int, job_class: str, *terms: int) -> QuerySet[Job, int]:
    names = "replicas", "gpus_per_replica", "cpu_millis", "memory_mib", "min_runtime_s__lte", "priority__gte"
    # Owner and class are hidden from their indexes, because one person may own the whole queue.
    waiting = Job.objects.filter(project=project, ended_at=None).exclude(queued_at=None)
    likes = waiting.alias(by=F("owner") + 0, kind=Lower("job_class")).filter(by=owner, kind=job_class)
    likes = likes.filter(labels={}, tolerations=[], one_per_node=False, **dict(zip(names, terms, strict=True)))
    standings = Standing.objects.filter(job=OuterRef("pk"), cluster=cluster, promised=False)
    standings = standings.filter(cluster__engine_state__explain_after__isnull=False)
    return likes.filter(Exists(standings.exclude(code__in=_ABOUT_TO_MOVE))).values_list("pk", flat=True)[:1]
