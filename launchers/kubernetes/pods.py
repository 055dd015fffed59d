"""One Pod object, cut down to what the launcher needs."""

from dataclasses import dataclass
from datetime import datetime

from formats.errors import UnreadableFile
from formats.kubernetes import hami
from launchers.kubernetes import pod_requests
from launchers.kubernetes.api import Json
from launchers.kubernetes.pod_requests import PodTerms, Unacceptable, read_terms
from launchers.kubernetes.resources import Amounts, gpus_in, requests_of

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_INDEX = "batch.kubernetes.io/job-completion-index"
_STUCK = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_REJECTED = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodePorts", "TopologyAffinityError")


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

    def covers(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


@dataclass(frozen=True, slots=True)
class Controller:
    uid: str
    name: str
    is_job: bool


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created_s: int
    controller: Controller | None
    is_daemon: bool
    """It belongs to its node, as a DaemonSet's pod or a static pod does."""
    index: int
    project: str
    user: str
    gang: str
    requests: Amounts
    given_by_hami: tuple[hami.HamiShare, ...]
    tolerations: tuple[Toleration, ...]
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
    is_tracked: bool
    """Its Job would count its end as a success or a failure."""
    phase: str
    started_s: int | None
    ended_s: int | None
    exit_code: int | None
    reason: str
    is_stuck: bool
    has_run: bool
    """One of its containers has started, if only an init container."""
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
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed") or self.grace_s == 0

    @property
    def was_rejected(self) -> bool:
        """The kubelet would not admit it."""
        return self.phase == "Failed" and self.reason.startswith(_REJECTED)

    def tolerates(self, taint: Taint) -> bool:
        return any(each.covers(taint) for each in self.tolerations)


def pod_path(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}".rstrip("/")


def read_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    is_waiting = (
        spec.get("schedulerName") == pod_requests.SCHEDULER
        and status.get("phase", "Pending") == "Pending"
        and not (spec.get("nodeName") or spec.get("schedulingGates") or metadata.get("deletionTimestamp"))
        and pod_requests.SUBMITTED not in labels
    )
    requests, asked, problem = Amounts(), None, ""
    try:
        requests = requests_of(spec)
        if is_waiting and not gpus_in(requests):
            raise Unacceptable("It asks for no whole GPU. Leave such a pod to the default scheduler.")
        asked = read_terms(labels, spec) if is_waiting else None
    except Unacceptable as error:
        problem = str(error)
    except UnreadableFile as error:
        problem = f"Its resources cannot be read: {error}."

    main = [each.get("state") or {} for each in status.get("containerStatuses") or ()]
    states = main + [each.get("state") or {} for each in status.get("initContainerStatuses") or ()]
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
        created_s=_epoch_s(metadata.get("creationTimestamp")) or 0,
        controller=_controller(metadata),
        is_daemon=any(owner["kind"] in ("DaemonSet", "Node") for owner in metadata.get("ownerReferences") or ()),
        index=int(index) if index.isdecimal() and len(index) < 10 else 0,
        project=labels.get(pod_requests.PROJECT, ""),
        user=labels.get(pod_requests.USER, ""),
        gang=labels.get(pod_requests.GANG, ""),
        requests=requests,
        given_by_hami=hami.given_to_pod(annotations),
        tolerations=tuple(map(_toleration, spec.get("tolerations") or ())),
        is_waiting=is_waiting,
        terms=asked,
        problem=problem,
        shown=conditions.get("PodScheduled", {}).get("message", ""),
        node=spec.get("nodeName", ""),
        container=max(spec["containers"], key=_has_gpus)["name"],
        was_bound_by_tranche=pod_requests.ATTEMPT in annotations,
        is_tracked=JOB_TRACKING in (metadata.get("finalizers") or ()),
        phase=status.get("phase", "Pending"),
        started_s=_epoch_s(status.get("startTime")),
        ended_s=max((_epoch_s(end.get("finishedAt")) or 0 for end in ends), default=0) or None,
        exit_code=failure["exitCode"] if failure else 0 if status.get("phase") == "Succeeded" else None,
        reason=": ".join(filter(None, (cause.get("reason"), cause.get("message"))))[:500],
        is_stuck=bool(stuck),
        has_run=any("running" in state or "terminated" in state for state in states),
        is_disrupted=conditions.get("DisruptionTarget", {}).get("status") == "True",
        grace_s=metadata.get("deletionGracePeriodSeconds", 0) if metadata.get("deletionTimestamp") else None,
    )


def _controller(metadata: Json) -> Controller | None:
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("controller"):
            return Controller(owner["uid"], owner["name"], (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job"))
    return None


def _toleration(entry: Json) -> Toleration:
    value = None if entry.get("operator") == "Exists" else entry.get("value", "")
    return Toleration(entry.get("key", ""), value, entry.get("effect", ""))


def _has_gpus(container: Json) -> bool:
    return any("gpu" in name for name in (container.get("resources") or {}).get("limits") or ())


def _epoch_s(text: str | None) -> int | None:
    return int(datetime.fromisoformat(text).timestamp()) if text else None
