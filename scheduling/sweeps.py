"""Arrays: many jobs from one request, each with its own index and its own values of some variables."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from copy import copy

from budgets.errors import Refusal
from scheduling.models import Job

MAX_JOBS = 1000
MAX_VALUE_LENGTH = 1000
INDEX = "TRANCHE_ARRAY_INDEX"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
Sweep = Mapping[str, Sequence[str]]


def size_of(copies: int, sweep: Sweep) -> int:
    """How many jobs a request makes: so many copies of each combination of values."""
    return copies * math.prod(map(len, sweep.values()))


def check(job: Job, copies: int, sweep: Sweep) -> None:
    for name, values in sweep.items():
        if not _NAME.fullmatch(name) or name == "index":
            raise Refusal(f"“{name[:60]}” cannot be swept. Name it like an environment variable.", field="sweep")
        if not values or max(map(len, values)) > MAX_VALUE_LENGTH:
            raise Refusal(f"{name} needs values of at most {MAX_VALUE_LENGTH:,} characters.", field="sweep")
    size = size_of(copies, sweep)
    if not 1 <= size <= MAX_JOBS:
        raise Refusal(f"An array has 1 to {MAX_JOBS:,} jobs.", field="sweep" if copies == 1 else "copies")
    if size > 1 and job.job_class in (Job.Class.DEBUG, Job.Class.SESSION):
        raise Refusal(f"A {job.job_class} job cannot be an array.", field="sweep" if sweep else "copies")


def filled_length(text: str, sweep: Sweep) -> int:
    """Of a job's text, with the sweep's longest values filled in and added to its environment."""
    longest = {name: max(map(len, values)) for name, values in sweep.items()}
    filled = sum(longest.get(name, 0) for name in _PLACEHOLDER.findall(text)) if sweep else 0
    return len(text) + filled + sum(longest.values()) + sum(map(len, longest))


def members(job: Job, copies: int, sweep: Sweep) -> list[Job]:
    """`{NAME}` and `{index}` are filled in in the name and the command, which no shell reads.

    Everyone sees a name, so it holds a value only if its owner asks for that.
    """
    if copies == 1 and not sweep:
        return [job]
    combinations = itertools.product(*sweep.values(), range(copies))
    return [_member(job, index, dict(zip(sweep, each, strict=False))) for index, each in enumerate(combinations)]


def _member(like: Job, index: int, values: Mapping[str, object]) -> Job:
    words = {name: str(value) for name, value in values.items()}

    def filled(text: str) -> str:
        return _PLACEHOLDER.sub(
            lambda found: str(index) if found[1] == "index" else words.get(found[1], found[0]), text
        )

    job = copy(like)
    job.array_index, job.command = index, list(map(filled, like.command))
    job.name = filled(like.name or "index {index}")[:200]
    job.environment = {**like.environment, **words, INDEX: str(index)}
    return job
