"""What a pod asks of Tranche, in its labels and its spec."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from launchers.kubernetes.affinity import ANYWHERE, NODE_NAME, Affinity, read_affinity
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
TIME_LIMIT = "tranche/time-limit"
SUBMITTED = "tranche/submitted-job"
"""A label of the pods that the launcher creates."""
ATTEMPT = "tranche/attempt"
JOB_ID = "tranche/job-id"
URL = "tranche/url"
NOTICE = "tranche/notice-s"
"""These four are annotations of the pods that the launcher binds."""
SEALED_TOKEN = "tranche/sealed-token"
"""And this is one of those among them that it has not created."""
RELEASED_BY = "tranche/released-by"
"""An annotation of a pod that the launcher has taken from its controller: that one's uid, name, version and kind."""

CLASSES = ("batch", "debug", "session", "free")
MAX_GANG_SIZE = 4096
MAX_SELECTORS = 50
_MAY_BE_ANNOTATIONS = (MIN_RUNTIME, RESUMABLE, TIME_LIMIT)
_DURATION = re.compile(r"(?=.)(?:(\d{1,3})d)?(?:(\d{1,4})h)?(?:(\d{1,6})m)?(?:(\d{1,8})s)?", re.ASCII)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Unacceptable(ValueError):
    """The message is for the pod's owner."""


@dataclass(frozen=True, slots=True)
class PodTerms:
    """The pods of a gang agree on these, but for their choice of nodes."""

    project: str
    user: str
    gang: str
    size: int
    job_class: str
    min_runtime_s: int | None
    priority: int
    resumable: bool | None
    time_limit_s: int | None
    selector: tuple[tuple[str, str], ...]
    affinity: Affinity
    """What of its node affinity cannot be put as a selector."""


def read_terms(labels: dict[str, str], annotations: dict[str, str], spec: Json) -> PodTerms:
    if what := not_honoured(spec):
        raise Unacceptable(f"Tranche cannot honour {what}. Remove it from the pod.")
    labels = {name: annotations[name][:63] for name in _MAY_BE_ANNOTATIONS if name in annotations} | labels
    if (time_limit_s := _duration_s(labels, TIME_LIMIT)) == 0:
        raise Unacceptable(f"The label {TIME_LIMIT} cannot be 0.")
    selector, affinity = _node_choice(spec)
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
        min_runtime_s=_duration_s(labels, MIN_RUNTIME),
        priority=_number(labels, PRIORITY, r"(minus-)?\d{1,4}", 0) * (-1 if is_negative else 1),
        resumable=labels[RESUMABLE] == "true" if RESUMABLE in labels else None,
        time_limit_s=time_limit_s,
        selector=selector,
        affinity=affinity,
    )


def common_terms(of_pods: Sequence[PodTerms | None]) -> PodTerms:
    """Those of a gang. Tranche chooses the nodes for all its pods at once, so each node must suit every selector."""
    all_terms = [each for each in of_pods if each]
    if len(all_terms) < len(of_pods):
        raise Unacceptable("Another pod of its gang cannot be queued.")
    first, selector = all_terms[0], {pair for each in all_terms for pair in each.selector}
    if len({replace(each, selector=(), affinity=ANYWHERE) for each in all_terms}) > 1:
        raise Unacceptable(f"The pods of gang {first.gang} differ in their Tranche labels.")
    if len(dict(selector)) < len(selector):
        raise Unacceptable(
            f"The pods of gang {first.gang} select different nodes, and Tranche needs nodes that suit all."
        )
    return replace(first, selector=tuple(sorted(selector)))


def _number(labels: dict[str, str], name: str, form: str, default: int) -> int:
    if name in labels and not re.fullmatch(form, labels[name], re.ASCII):
        raise Unacceptable(f"The label {name} is “{labels[name]}”, which is not a whole number of up to four digits.")
    return int(labels[name].removeprefix("minus-")) if name in labels else default


def _duration_s(labels: dict[str, str], name: str) -> int | None:
    if (text := labels.get(name)) is None:
        return None
    if not (match := _DURATION.fullmatch("0s" if text == "0" else text)):
        raise Unacceptable(f"The label {name} is “{text}”. Write it as 90m, 4h or 1h30m.")
    return sum(int(count or 0) * unit_s for count, unit_s in zip(match.groups(), (86_400, 3600, 60, 1), strict=True))


def _node_choice(spec: Json) -> tuple[tuple[tuple[str, str], ...], Affinity]:
    wanted = set((spec.get("nodeSelector") or {}).items())
    affinity = read_affinity(((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED))
    rules = [rule for term in affinity for rule in term]
    if len(affinity) == 1 and all(
        each.key != NODE_NAME and each.operator == "In" and len(each.values) == 1 for each in rules
    ):
        wanted, affinity = wanted | {(rule.key, rule.values[0]) for rule in rules}, ANYWHERE
    if len(dict(wanted)) < len(wanted):
        raise Unacceptable("It selects nodes by two values of the same label, which no node has.")
    if len(wanted) > MAX_SELECTORS or any(len(value) > 63 or not value.isprintable() for _, value in wanted):
        raise Unacceptable(f"Tranche selects nodes by at most {MAX_SELECTORS} labels, of up to 63 characters each.")
    return tuple(sorted(wanted)), affinity


def not_honoured(spec: Json) -> str:
    """What a pod asks for that Tranche cannot place by, if anything. adopt.yaml leaves the same pods alone."""
    affinity, spreads = spec.get("affinity") or {}, spec.get("topologySpreadConstraints") or ()
    asked = {
        "a required pod affinity": (affinity.get("podAffinity") or {}).get(_REQUIRED),
        "a required pod anti-affinity": (affinity.get("podAntiAffinity") or {}).get(_REQUIRED),
        "a topology spread with DoNotSchedule": any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spreads),
        "a resource claim": spec.get("resourceClaims"),
    }
    return next(filter(asked.get, asked), "")
