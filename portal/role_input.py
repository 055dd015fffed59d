"""A job's role as one line, such as `server: replicas=2 gpus=1 memory=32G -- python serve.py`."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from budgets.errors import Refusal
from portal import job_input
from scheduling.jobs.fields import FIELDS, SIZES, RoleFields

_PARTS: dict[str, tuple[Callable[[str], object], Callable[[Any], str]]] = {
    "replicas": (job_input.parse_number, str),
    "gpus_per_replica": (job_input.parse_number, str),
    "cpu_millis": (job_input.parse_cpus, job_input.typed_cpus),
    "memory_mib": (job_input.parse_memory, job_input.typed_memory),
    "image": (str, str),
}
_NAMES = {FIELDS[name].flag: name for name in (*SIZES, "image")}


def parse_role(line: str) -> dict[str, Any]:
    """In the API's words."""
    terms, *command = re.split(r"(?:^|\s)--(?:\s|$)", line, maxsplit=1)
    name, *pairs = terms.split() or [""]
    role: dict[str, Any] = {"name": name.removesuffix(":"), "command": job_input.parse_command("".join(command))}
    try:
        for key, value in job_input.parse_pairs([pair.rstrip(",") for pair in pairs]).items():
            if key not in _NAMES:
                raise Refusal(f"A role has {', '.join(_NAMES)}, and after “--” its command, but no “{key[:40]}”.")
            role[_NAMES[key]] = _PARTS[_NAMES[key]][0](value)
    except Refusal as refusal:
        raise Refusal(f"Role {role['name'][:40]}: {refusal}") from None
    return role


def typed_role(role: Mapping[str, Any]) -> str:
    given = [name for name in _PARTS if name == "gpus_per_replica" or role[name] != getattr(RoleFields, name)]
    pairs = [f"{FIELDS[name].flag}={_PARTS[name][1](role[name])}" for name in given]
    return " ".join([f"{role['name']}:", *pairs, *[f"-- {shlex.join(role['command'])}"] * bool(role["command"])])
