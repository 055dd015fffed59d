"""One Pod object, cut down to what the launcher needs."""

import math
from dataclasses import dataclass

from formats.errors import UnreadableFile
from formats.kubernetes import hami
from launchers.kubernetes import pod_requests
from launchers.kubernetes.api import Json, epoch_s
from launchers.kubernetes.controllers import Controller, controller_of
from launchers.kubernetes.pod_requests import PodTerms, Unacceptable, read_terms
from launchers.kubernetes.resources import Amounts, gpus_in, requests_of
from tranche.reports import DONE

_INDEX = "batch.kubernetes.io/job-completion-index"
_KUBEFLOW_PLACE = ("training.kubeflow.org/replica-type", "training.kubeflow.org/replica-index")
_ROLE_LABELS = (
    *("ray.io/group", "jobset.sigs.k8s.io/replicatedjob-name"),
    *("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"),
)
_GPU_VENDORS = ("nvidia.com/", "amd.com/", "gpu.intel.com/")
_STUCK = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError"),
)
_REJECTED = "Pod was rejected"
"""How the kubelet begins its message. Its reasons are many, and one of them, Evicted, is also that of a failure."""


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Toleration:
    """A key or an effect that is empty, or a value of None, stands for any."""

    key: str
    value: str | None
    effect: str
    for_s: float = math.inf

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created_s: int
    controller: Controller | None
    former_controller: Controller | None
    """That from which the launcher has taken it."""
    is_daemon: bool
    """It belongs to its node, as a DaemonSet's pod or a static pod does."""
    index: int
    place: str
    """Which of its controller's pods it is. The pod that replaces it has the same."""
    project: str
    user: str
    gang: str
    role: str
    """What its controller calls pods like it."""
    names_tranche: bool
    """As its scheduler."""
    requests: Amounts
    given_by_hami: tuple[hami.HamiShare, ...]
    tolerations: tuple[Toleration, ...]
    claims: tuple[str, ...]
    active_deadline_s: int | None
    is_waiting: bool
    """It was made in the cluster, and is Tranche's to bind."""
    terms: PodTerms | None
    problem: str
    """Why a pod that waits has no terms."""
    shown: str
    """What its conditions give as the reason for waiting."""
    node: str
    container: str
    was_bound_by_tranche: bool
    phase: str
    started_s: int | None
    ended_s: int | None
    exit_code: int | None
    reason: str
    is_stuck: bool
    was_rejected: bool
    """The kubelet would not admit it."""
    ran_s: int | None
    """When the first of its containers started, if only an init container."""
    said_done: bool
    is_disrupted: bool
    """The cluster itself is ending it, as in a drain."""
    grace_s: int | None
    """Set once it is being deleted. The kubelet makes it 0 when the pod has stopped."""

    @property
    def path(self) -> str:
        return pod_path(self.namespace, self.name)

    @property
    def gpus(self) -> int:
        return gpus_in(self.requests)

    @property
    def time_limit_s(self) -> int | None:
        return min(
            filter(None, (self.active_deadline_s, self.terms.time_limit_s if self.terms else None)), default=None
        )

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed") or self.grace_s == 0

    @property
    def bears_silence_s(self) -> float:
        """How long Kubernetes leaves it on a node that does not answer."""
        unreachable = Taint("node.kubernetes.io/unreachable", "", "NoExecute")
        return next((each.for_s for each in self.tolerations if each.covers(unreachable)), 0)

    @property
    def has_run(self) -> bool:
        # A pod that is deleted before it has run ends as failed too.
        has_failed = self.phase == "Failed" and self.grace_s is None and not self.is_disrupted
        has_begun = self.ran_s is not None or self.phase in ("Running", "Succeeded") or has_failed
        return has_begun and not self.was_rejected

    @property
    def is_bare(self) -> bool:
        return not (self.controller or self.former_controller)

    @property
    def has_timed_out(self) -> bool:
        return self.phase == "Failed" and self.reason.startswith("DeadlineExceeded")

    def tolerates(self, taint: Taint) -> bool:
        return any(each.covers(taint) for each in self.tolerations)


def pod_path(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}".rstrip("/")


def read_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    names_tranche = spec.get("schedulerName") == pod_requests.SCHEDULER
    is_waiting = (
        names_tranche
        and status.get("phase", "Pending") == "Pending"
        and not (spec.get("nodeName") or spec.get("schedulingGates") or metadata.get("deletionTimestamp"))
        and pod_requests.SUBMITTED not in labels
    )
    requests, asked, problem = Amounts(), None, ""
    try:
        requests = requests_of(spec)
        may_do_without = labels.get(pod_requests.GANG) and not any(name.startswith(_GPU_VENDORS) for name in requests)
        if is_waiting and not (gpus_in(requests) or may_do_without):
            raise Unacceptable("It asks for no whole GPU. Leave such a pod to the default scheduler.")
        asked = read_terms(labels, annotations, spec) if is_waiting else None
    except Unacceptable as error:
        problem = str(error)
    except UnreadableFile as error:
        problem = f"Its resources cannot be read: {error}."

    containers = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
    states = [each.get("state") or {} for each in containers]
    runs = [
        run
        for state in (*states, *(each.get("lastState") or {} for each in containers))
        for name, run in state.items()
        if name != "waiting"
    ]
    ends = [state["terminated"] for state in states if state.get("terminated")]
    stuck = next((state["waiting"] for state in states if state.get("waiting", {}).get("reason") in _STUCK), None)
    # A sidecar is stopped with a signal, which says nothing of a pod that has succeeded.
    failure = next((end for end in ends if end.get("exitCode")), None) if status.get("phase") == "Failed" else None
    cause = status if status.get("reason") else failure or stuck or {}
    index = annotations.get(_INDEX, "")
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        created_s=epoch_s(metadata.get("creationTimestamp")) or 0,
        controller=controller_of(metadata),
        former_controller=_former_controller(annotations),
        is_daemon=any(owner["kind"] in ("DaemonSet", "Node") for owner in metadata.get("ownerReferences") or ()),
        index=int(index) if index.isdecimal() and len(index) < 10 else 0,
        place=index or "/".join(labels.get(name, "") for name in _KUBEFLOW_PLACE),
        project=labels.get(pod_requests.PROJECT, ""),
        user=labels.get(pod_requests.USER, ""),
        gang=labels.get(pod_requests.GANG, ""),
        role=next(filter(None, map(labels.get, _ROLE_LABELS)), ""),
        names_tranche=names_tranche,
        requests=requests,
        given_by_hami=hami.given_to_pod(annotations),
        tolerations=tuple(map(_toleration, spec.get("tolerations") or ())),
        claims=_claims(metadata["name"], spec),
        active_deadline_s=spec.get("activeDeadlineSeconds"),
        is_waiting=is_waiting,
        terms=asked,
        problem=problem,
        shown=conditions.get("PodScheduled", {}).get("message", ""),
        node=spec.get("nodeName", ""),
        container=max(spec["containers"], key=_has_gpus)["name"],
        was_bound_by_tranche=pod_requests.ATTEMPT in annotations,
        phase=status.get("phase", "Pending"),
        started_s=epoch_s(status.get("startTime")),
        ended_s=max((epoch_s(end.get("finishedAt")) or 0 for end in ends), default=0) or None,
        exit_code=failure["exitCode"] if failure else 0 if status.get("phase") == "Succeeded" else None,
        reason=": ".join(filter(None, (cause.get("reason"), cause.get("message"))))[:500],
        is_stuck=bool(stuck),
        was_rejected=status.get("phase") == "Failed" and status.get("message", "").startswith(_REJECTED),
        ran_s=min(filter(None, (epoch_s(run.get("startedAt")) for run in runs)), default=None),
        said_done=any(end.get("message", "").startswith(DONE) for end in ends),
        is_disrupted=conditions.get("DisruptionTarget", {}).get("status") == "True",
        grace_s=metadata.get("deletionGracePeriodSeconds", 0) if metadata.get("deletionTimestamp") else None,
    )


def _former_controller(annotations: dict[str, str]) -> Controller | None:
    words = annotations.get(pod_requests.RELEASED_BY, "").split()
    return Controller(*words) if len(words) == 4 else None


def _claims(pod_name: str, spec: Json) -> tuple[str, ...]:
    volumes = spec.get("volumes") or ()
    named = [each["persistentVolumeClaim"]["claimName"] for each in volumes if each.get("persistentVolumeClaim")]
    return (*named, *(f"{pod_name}-{each['name']}" for each in volumes if each.get("ephemeral")))


def _toleration(entry: Json) -> Toleration:
    value = None if entry.get("operator") == "Exists" else entry.get("value", "")
    return Toleration(entry.get("key", ""), value, entry.get("effect", ""), entry.get("tolerationSeconds", math.inf))


def _has_gpus(container: Json) -> bool:
    return any("gpu" in name for name in (container.get("resources") or {}).get("limits") or ())
