"""What a pod asks of Tranche, in its labels and its spec."""

import re
from dataclasses import dataclass

from launchers.kubernetes.api import Json

SCHEDULER = "tranche"
PROJECT = "tranche/project"
USER = "tranche/user"
MIN_RUNTIME = "tranche/min-runtime"
GANG = "tranche/gang"
GANG_SIZE = "tranche/gang-size"
CLASS = "tranche/class"
PRIORITY = "tranche/priority"
RESUMABLE = "tranche/resumable"
SUBMITTED = "tranche/submitted-job"
"""A label of the pods that the launcher creates."""
ATTEMPT = "tranche/attempt"
JOB_ID = "tranche/job-id"
URL = "tranche/url"
"""These three are annotations of the pods that the launcher binds."""
SEALED_TOKEN = "tranche/sealed-token"
"""And this is one of those among them that it has not created."""

CLASSES = ("batch", "debug", "session", "free")
MAX_GANG_SIZE = 4096
MAX_SELECTORS = 50
_DURATION = re.compile(r"(?=.)(?:(\d{1,3})d)?(?:(\d{1,4})h)?(?:(\d{1,6})m)?(?:(\d{1,8})s)?", re.ASCII)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Unacceptable(ValueError):
    """The message is for the pod's owner."""


@dataclass(frozen=True, slots=True)
class PodTerms:
    """The pods of a gang agree on all of these."""

    project: str
    user: str
    gang: str
    size: int
    job_class: str
    min_runtime_s: int | None
    priority: int
    resumable: bool
    selector: tuple[tuple[str, str], ...]


def read_terms(labels: dict[str, str], spec: Json) -> PodTerms:
    _refuse_what_cannot_be_honoured(spec)
    size = _number(labels, GANG_SIZE, r"\d{1,4}", 1)
    if not 1 <= size <= MAX_GANG_SIZE:
        raise Unacceptable(f"The label {GANG_SIZE} must lie between 1 and {MAX_GANG_SIZE}.")
    if bool(labels.get(GANG)) != (GANG_SIZE in labels):
        raise Unacceptable(f"A gang needs both labels, {GANG} and {GANG_SIZE}.")
    if labels.get(CLASS, "batch") not in CLASSES:
        raise Unacceptable(f"The label {CLASS} is one of {', '.join(CLASSES)}.")
    if labels.get(RESUMABLE, "true") not in ("true", "false"):
        raise Unacceptable(f"The label {RESUMABLE} is true or false.")
    # A label's value cannot begin with a minus sign.
    is_negative = labels.get(PRIORITY, "").startswith("minus-")
    return PodTerms(
        project=labels.get(PROJECT, ""),
        user=labels.get(USER, ""),
        gang=labels.get(GANG, ""),
        size=size,
        job_class=labels.get(CLASS, ""),
        min_runtime_s=_duration_s(labels[MIN_RUNTIME]) if MIN_RUNTIME in labels else None,
        priority=_number(labels, PRIORITY, r"(minus-)?\d{1,4}", 0) * (-1 if is_negative else 1),
        resumable=labels.get(RESUMABLE) != "false",
        selector=_selector(spec),
    )


def _number(labels: dict[str, str], name: str, form: str, default: int) -> int:
    if name in labels and not re.fullmatch(form, labels[name], re.ASCII):
        raise Unacceptable(f"The label {name} is “{labels[name]}”, which is not a whole number of up to four digits.")
    return int(labels[name].removeprefix("minus-")) if name in labels else default


def _duration_s(text: str) -> int:
    if not (match := _DURATION.fullmatch("0s" if text == "0" else text)):
        raise Unacceptable(f"The label {MIN_RUNTIME} is “{text}”. Write it as 90m, 4h or 1h30m, or 0 for a free job.")
    return sum(int(count or 0) * unit_s for count, unit_s in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))


def _selector(spec: Json) -> tuple[tuple[str, str], ...]:
    wanted = set((spec.get("nodeSelector") or {}).items())
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}
    choices = required.get("nodeSelectorTerms") or ()
    for choice in choices:
        rules = choice.get("matchExpressions") or ()
        is_plain = rules and all(rule["operator"] == "In" and len(rule["values"]) == 1 for rule in rules)
        if len(choices) > 1 or choice.get("matchFields") or not is_plain:
            raise Unacceptable("Tranche honours a required node affinity only as one term of `In` with one value each.")
        wanted |= {(rule["key"], rule["values"][0]) for rule in rules}
    if len(dict(wanted)) < len(wanted):
        raise Unacceptable("It selects nodes by two values of the same label, which no node has.")
    if len(wanted) > MAX_SELECTORS or any(len(value) > 63 or not value.isprintable() for _, value in wanted):
        raise Unacceptable(f"Tranche selects nodes by at most {MAX_SELECTORS} labels, of up to 63 characters each.")
    return tuple(sorted(wanted))


def _refuse_what_cannot_be_honoured(spec: Json) -> None:
    affinity, spreads = spec.get("affinity") or {}, spec.get("topologySpreadConstraints") or ()
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    for what, is_asked in {
        "a required pod affinity": (affinity.get("podAffinity") or {}).get(_REQUIRED),
        "a required pod anti-affinity": (affinity.get("podAntiAffinity") or {}).get(_REQUIRED),
        "a topology spread with DoNotSchedule": any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spreads),
        "a host port": any(port.get("hostPort") for each in containers for port in each.get("ports") or ()),
        "a resource claim": spec.get("resourceClaims"),
    }.items():
        if is_asked:
            raise Unacceptable(f"Tranche cannot honour {what}. Remove it from the pod.")
