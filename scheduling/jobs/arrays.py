"""Arrays: many jobs from one request, each with its own index and its own values of some variables."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial

from budgets.errors import Refusal
from scheduling.jobs import array_placeholders
from scheduling.jobs.fields import MAX_ARRAY_JOBS, MAX_SWEPT_LENGTH
from scheduling.models import Job

INDEX = "TRANCHE_ARRAY_INDEX"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
Sweep = Mapping[str, Sequence[str]]


def size_of(copies: int, sweep: Sweep) -> int:
    """How many jobs a request makes: so many copies of each combination of values."""
    return copies * math.prod(map(len, sweep.values()))


def check(job: Job, copies: int, sweep: Sweep) -> None:
    for name, values in sweep.items():
        if not _NAME.fullmatch(name) or name in (array_placeholders.INDEX, INDEX):
            raise Refusal(f"“{name[:60]}” cannot be swept. Name it like an environment variable.", field="sweep")
        if not values:
            raise Refusal(f"{name} is swept over no values.", field="sweep")
        if max(map(len, values)) > MAX_SWEPT_LENGTH:
            raise Refusal(f"{name} needs values of at most {MAX_SWEPT_LENGTH:,} characters.", field="sweep")
    size = size_of(copies, sweep)
    if not 1 <= size <= MAX_ARRAY_JOBS:
        raise Refusal(f"An array has 1 to {MAX_ARRAY_JOBS:,} jobs.", field="sweep" if copies == 1 else "copies")
    if size > 1 and job.job_class in (Job.Class.DEBUG, Job.Class.SESSION):
        raise Refusal(f"A {job.job_class} job cannot be an array.", field="sweep" if sweep else "copies")
    if twice := [name for name in sweep if name in job.environment]:
        raise Refusal(f"{twice[0]} is both swept and set in the environment. Leave one of them out.", field="sweep")
    if _is_filled_in(copies, sweep):
        array_placeholders.check({"command": " ".join(_words_of_commands(job)), "name": job.name}, sweep)


def warnings(job: Job, copies: int, sweep: Sweep) -> list[str]:
    filled = [array_placeholders.INDEX, *sweep] if _is_filled_in(copies, sweep) else []
    others = [job.image, *job.mounts, *job.labels.values(), *job.environment.values()] if filled else []
    return array_placeholders.warnings(_words_of_commands(job), others, filled)


def _words_of_commands(job: Job) -> list[str]:
    return [*job.command, *(word for role in job.roles for word in role["command"])]


def _is_filled_in(copies: int, sweep: Sweep) -> bool:
    return copies > 1 or bool(sweep)


def filled_length(text: str, sweep: Sweep) -> int:
    """The length of a job's text once the sweep's longest values are filled in and added to its environment."""
    longest = {name: max(map(len, values)) for name, values in sweep.items()}
    filled = sum(longest.get(name, 0) for name in array_placeholders.names_in(text)) if sweep else 0
    return len(text) + filled + sum(longest.values()) + sum(map(len, longest))


def members(job: Job, copies: int, sweep: Sweep) -> list[Job]:
    """The array's jobs, with `{NAME}` and `{index}` replaced in each name and command.

    Everyone sees a job's name, so a swept value is put there only where a placeholder asks for it.
    """
    if not _is_filled_in(copies, sweep):
        return [job]
    combinations = itertools.product(*sweep.values(), range(copies))
    return [_member(job, index, dict(zip(sweep, each, strict=False))) for index, each in enumerate(combinations)]


def _member(like: Job, index: int, values: Mapping[str, object]) -> Job:
    words = {name: str(value) for name, value in values.items()}
    filled = partial(array_placeholders.fill, values={**words, array_placeholders.INDEX: str(index)})
    job = copy(like)
    job.array_index, job.command = index, list(map(filled, like.command))
    job.roles = [role | {"command": list(map(filled, role["command"]))} for role in like.roles]
    job.name = filled(like.name or "index {index}")[:200]
    job.environment = {**like.environment, **words, INDEX: str(index)}
    return job
