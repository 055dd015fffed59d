"""An array as a whole: the totals of its jobs."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

from django.db.models import Count, Max, Min, Sum

from budgets.errors import Refusal
from scheduling.models import Job, gpus_of


@dataclass
class ArrayTotals:
    array: int
    gpus: int = 0
    by_state: Counter[str] = field(default_factory=Counter)
    classes: list[str] = field(default_factory=list)
    clusters: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """Some of its jobs' names, including the first and the last in alphabetical order."""

    @property
    def jobs(self) -> int:
        return self.by_state.total()

    @property
    def states(self) -> dict[str, int]:
        """How many jobs are in each state that any is in, in the order of a job's life."""
        return {state: self.by_state[state] for state in Job.State.values if self.by_state[state]}

    @property
    def name(self) -> str:
        """The prefix that its jobs' names share."""
        shared = commonprefix(list(self.names))  # noqa: RUF071
        return shared if len(self.names) == 1 else "" if shared in ("", "index ") else f"{shared}…"


@dataclass(frozen=True)
class JobRow:
    """A line of a list: a job, or the array that it stands for."""

    job: Job
    totals: ArrayTotals | None = None


def totals_of(arrays: Collection[int]) -> dict[int, ArrayTotals]:
    """The totals of any number of arrays, in one query."""
    groups = Job.objects.filter(array__in=arrays).values_list("array", "state", "job_class", "cluster__name").order_by()
    sums = groups.annotate(Count("pk"), all=Sum(gpus_of()), a=Min("name"), z=Max("name"))
    found: dict[int, ArrayTotals] = {}
    for array, state, job_class, cluster, count, gpus, *names in sums:
        totals = found.setdefault(array, ArrayTotals(array))
        totals.gpus += gpus
        totals.by_state[state] += count
        totals.classes = sorted({*totals.classes, job_class})
        totals.clusters = sorted({*totals.clusters, cluster})
        totals.names.update(names)
    return found


def find_totals(array: int) -> ArrayTotals:
    if totals := totals_of([array]).get(array):
        return totals
    raise Refusal(f"There is no array {array}.", field="array")


def rows_of(jobs: Sequence[Job]) -> list[JobRow]:
    """The jobs in their order, with those of one array as a single row."""
    totals, rows = totals_of({job.array for job in jobs if job.array}), dict[int, JobRow]()
    for job in jobs:
        rows.setdefault(job.array or job.pk, JobRow(job, totals.get(job.array or 0)))
    return list(rows.values())
