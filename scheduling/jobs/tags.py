"""Tags: words such as `paper:scaling`, by which jobs and their charges are found."""

import re
from collections.abc import Sequence

from django.db.models import QuerySet, Sum

from budgets import clock
from budgets.errors import Refusal
from budgets.models import LedgerEntry
from scheduling.models import Attempt, Job, Tag

_TAG = re.compile(r"\w[\w.:=/@+-]*")


def normal(tag: str) -> str:
    return tag.strip().casefold()


def cleaned(tags: Sequence[str]) -> list[str]:
    names = sorted(set(map(normal, tags)) - {""})
    if wrong := [name for name in names if not _TAG.fullmatch(name) or len(name) > Tag.LONGEST]:
        raise Refusal(f"“{wrong[0][:60]}” cannot be a tag. Write one word, such as paper:scaling.", field="tags")
    return names


def store(jobs: Sequence[Job]) -> None:
    Tag.objects.bulk_create(Tag(job=job, name=name) for job in jobs for name in job.tags)


def job_ids(tag: str) -> QuerySet[Tag, int]:
    return Tag.objects.filter(name=normal(tag)).values_list("job", flat=True)


def cost_gpu_seconds(jobs: QuerySet[Job]) -> int:
    """What these jobs have cost so far, after refunds, with what the ledger does not have yet."""
    posted = LedgerEntry.objects.filter(job_id__in=jobs.values("pk")).aggregate(net=Sum("gpu_seconds", default=0))
    running = Attempt.objects.filter(job__in=jobs.filter(state=Job.State.RUNNING), ended_at=None).select_related("job")
    now, charged = clock.now(), ((each.job.gpus, each.charged_until) for each in running.defer("log"))
    accruing = sum(gpus * max(0, clock.seconds_between(until, now)) for gpus, until in charged if until)
    return accruing - int(posted["net"])
