"""Jobs whose replicas differ: checking their roles, and giving the job its totals."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from budgets.errors import Refusal
from scheduling.jobs import shell_syntax
from scheduling.jobs.fields import FIELDS, INTERACTIVE, SIZES, JobFields, RoleFields

CPU_MILLIS_WITHOUT_GPUS = 1000
"""For a replica that asks for neither, so that a node takes only so many."""
MOST_REPLICAS, MOST_WITHOUT_GPUS = 1024, 8
_NAME = re.compile(r"[a-z][a-z0-9_]{0,19}")


def completed(request: JobFields) -> dict[str, Any]:
    """The fields that follow from a request's roles. A role without an image or a command gets the job's."""
    if not request.roles:
        if request.ends_with:
            raise Refusal("It has no roles, so none of them can end it.", field="ends_with")
        return {"cpu_millis": _cpu_millis(request.gpus_per_replica, request.cpu_millis)}
    _check(request)
    roles = [
        replace(
            role,
            cpu_millis=_cpu_millis(role.gpus_per_replica, role.cpu_millis),
            image=role.image or request.image,
            command=list(role.command or request.command),
        )
        for role in request.roles
    ]
    widest = max(role.gpus_per_replica for role in roles)
    return {"roles": roles, "replicas": sum(role.replicas for role in roles), "gpus_per_replica": widest}


def columns(roles: Sequence[RoleFields]) -> dict[str, Any]:
    return {
        "roles": [asdict(role) for role in roles],
        "role_sizes": [[getattr(role, name) for name in SIZES] for role in roles],
        "role_gpus": sum(role.replicas * role.gpus_per_replica for role in roles) if roles else None,
    }


def check_addresses(roles: Sequence[RoleFields]) -> None:
    """Each replica of a job that Tranche starts gets a port of its own, and a variable with all of a role's."""
    if sum(role.replicas for role in roles) > MOST_REPLICAS:
        raise Refusal(f"The roles of a job have at most {MOST_REPLICAS:,} replicas together.", field="roles")
    if sum(role.replicas for role in roles if not role.gpus_per_replica) > MOST_WITHOUT_GPUS:
        raise Refusal(f"At most {MOST_WITHOUT_GPUS} replicas of a job have no GPU. Give each more CPUs.", field="roles")


def _cpu_millis(gpus: int, cpu_millis: int) -> int:
    return cpu_millis if gpus else cpu_millis or CPU_MILLIS_WITHOUT_GPUS


def _check(request: JobFields) -> None:
    names, plain = [role.name for role in request.roles], JobFields()
    if request.job_class in INTERACTIVE:
        raise Refusal(f"A {request.job_class} job has no roles.", field="roles")
    if given := [name for name in SIZES if getattr(request, name) != getattr(plain, name)]:
        raise Refusal(f"With roles, give {FIELDS[given[0]].label} in each role, and not for the job.", field=given[0])
    for role in request.roles:
        if not _NAME.fullmatch(role.name) or names.count(role.name) > 1:
            text = "Each role needs a name of its own: up to 20 small letters, digits and underscores."
            raise Refusal(f"“{role.name[:40]}” cannot name a role. {text}", field="roles")
        for name in SIZES:
            least, most = FIELDS[name].limits or (0, 0)
            if not least <= getattr(role, name) <= most:
                raise Refusal(f"Role {role.name}: {FIELDS[name].label} is out of range.", field="roles")
        shell_syntax.check(role.command)
    if not any(role.gpus_per_replica for role in request.roles):
        raise Refusal("At least one role needs a GPU. Work without any is a job without roles.", field="roles")
    if request.ends_with not in ("", *names):
        raise Refusal(f"It has no role “{request.ends_with[:40]}”, only {', '.join(names)}.", field="ends_with")
