"""How far the jobs and arrays that others depend on have got, and what that means for a dependency."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Q

from scheduling.models import Dependency, Job

Kind = Dependency.Kind
_ENDS: dict[str, str] = {
    Job.State.COMPLETED: "has completed",
    Job.State.FAILED: "has failed",
    Job.State.CANCELLED: "was cancelled",
    Job.State.STOPPED: "was stopped",
}


@dataclass(frozen=True)
class JobProgress:
    """Of one job, or of a whole array. Any end but completion counts as a failure."""

    number: int
    jobs: int
    unfinished: int
    failure: str
    """What has become of the first of its jobs that did not complete. Empty if there is none."""

    @classmethod
    def of(cls, number: int, states: dict[int, str]) -> "JobProgress":
        failed = [pk for pk, state in states.items() if state not in (*Job.LIVE, Job.State.COMPLETED)]
        failure = f"job {min(failed)} {_ENDS[states[min(failed)]]}" if failed else ""
        return cls(number, len(states), sum(state in Job.LIVE for state in states.values()), failure)

    def __str__(self) -> str:
        return f"{'array' if self.jobs > 1 else 'job'} {self.number}"

    def meets(self, kind: str) -> bool:
        return not (self.unfinished or self.rules_out(kind))

    def rules_out(self, kind: str) -> str:
        """Why a dependency of this kind can never be met. Empty if it can."""
        if kind == Kind.SUCCESS:
            return self.failure
        return f"{self} has completed" if kind == Kind.FAILURE and not (self.unfinished or self.failure) else ""

    def awaited(self, kind: str) -> str:
        left = f" ({self.unfinished:,} of {self.jobs:,} jobs to go)" * (self.jobs > 1)
        return f"{self} {Kind(kind).label}{left}"


def progress_of(numbers: Collection[int]) -> dict[int, JobProgress]:
    """An array has the number of its first job, and that number stands for all of it. Unknown ones are left out."""
    states = defaultdict[int, dict[int, str]](dict)
    found = Job.objects.filter(Q(pk__in=numbers) | Q(array__in=numbers))
    for pk, array, state in found.values_list("pk", "array", "state"):
        for number in {pk, array or pk}.intersection(numbers):
            states[number][pk] = state
    return {number: JobProgress.of(number, own) for number, own in states.items()}
