"""The dependencies that a request names: finding their jobs, refusing circles, and storing them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from budgets.errors import Conflict, Refusal
from scheduling.jobs.fields import JobFields
from scheduling.jobs.progress import JobProgress, progress_of
from scheduling.models import Dependency, Job

Kind = Dependency.Kind
MAX_AT_ONCE = 20_000
_MOST_DIGITS = 16


@dataclass(frozen=True)
class Prerequisites:
    """What one request comes after, each with the kind of its dependency."""

    jobs: list[tuple[JobProgress, str]] = field(default_factory=list)
    steps: dict[str, str] = field(default_factory=dict)
    """Other requests of its batch, by name."""

    def __len__(self) -> int:
        return len(self.jobs) + len(self.steps)

    @property
    def awaited_steps(self) -> list[str]:
        return [f"{name} {Kind(kind).label}" for name, kind in self.steps.items()]


def find(request: JobFields, steps: Sequence[str] = ()) -> Prerequisites:
    """`steps` has the name of each request of its batch."""
    kinds: dict[int | str, Kind] = {}
    for kind in Kind:
        for word in map(str.strip, getattr(request, kind)):
            key = int(word) if word.isascii() and word.isdigit() and len(word) <= _MOST_DIGITS else word
            if kinds.setdefault(key, kind) != kind:
                raise Refusal(f"It depends on {word} in two ways. Choose one.", field=kind)
    progress, found = progress_of({key for key in kinds if isinstance(key, int)}), Prerequisites()
    for key, kind in kinds.items():
        if isinstance(key, str):
            _check_step(key, steps, kind)
            found.steps[key] = kind
        elif key in progress:
            found.jobs.append((progress[key], kind))
        else:
            raise Refusal(f"There is no job {key}.", field=kind)
    return found


def _check_step(name: str, steps: Sequence[str], kind: str) -> None:
    if not steps:
        raise Refusal(f"“{name[:60]}” is not the number of a job or an array.", field=kind)
    if not name or name not in steps:
        raise Refusal(f"No job of this pipeline is named “{name[:60]}”.", field=kind)
    if steps.count(name) > 1:
        raise Refusal(f"Several jobs of this pipeline are named “{name[:60]}”.", field=kind)


def refuse_circles(steps: Mapping[str, Prerequisites]) -> None:
    try:
        TopologicalSorter({name: each.steps for name, each in steps.items()}).prepare()
    except CycleError as error:
        circle = " → ".join(name[:60] for name in error.args[1][:20])
        raise Refusal(f"These jobs wait for each other in a circle: {circle}.", field="jobs") from None


def check_replacement(old: Job, found: Prerequisites) -> None:
    """The jobs that wait for the old job will wait for its replacement."""
    if old.array and Dependency.objects.filter(on=old.array, job__ended_at=None).exists():
        raise Conflict(f"Other jobs wait for array {old.array}, and would take a replaced job for a failed one.")
    wanted = {progress.number for progress, _ in found.jobs}
    if wanted and (circle := wanted & _all_after(old.pk)):
        raise Refusal(f"That makes a circle: job {min(circle)} would wait for the job that waits for it.")


def _all_after(number: int) -> set[int]:
    """The job itself, and the jobs and arrays that wait for it, however indirectly."""
    reached, newest = set[int](), {number}
    while newest:
        reached |= newest
        waiting = Dependency.objects.filter(on__in=newest, job__ended_at=None).values_list("job", "job__array")
        newest = {each for pair in waiting for each in pair if each} - reached
    return reached


def store(made: Sequence[tuple[Sequence[Job], Prerequisites]], numbers: Mapping[str, int]) -> None:
    """`made` has the jobs of each request, and `numbers` the number that each step has been given."""
    Dependency.objects.bulk_create(
        Dependency(job=job, on_id=on, kind=kind)
        for jobs, found in made
        for on, kind in _by_number(found, numbers)
        for job in jobs
    )


def _by_number(found: Prerequisites, numbers: Mapping[str, int]) -> Collection[tuple[int, str]]:
    steps = [(numbers[name], kind) for name, kind in found.steps.items()]
    return [*((progress.number, kind) for progress, kind in found.jobs), *steps]


def pass_on(old: Job, new: Job) -> None:
    old.dependants.filter(job__ended_at=None).update(on=new)


def as_submitted(job: Job) -> dict[str, list[str]]:
    """By the name of the request's field."""
    rows = list(job.dependencies.order_by("on_id").values_list("on", "kind"))
    return {kind.value: [str(on) for on, its_kind in rows if its_kind == kind] for kind in Kind}
