"""The launcher's calls on pods. Each names the pod's uid, so it never hits a later pod of the same name."""

from contextlib import suppress
from datetime import UTC, datetime

from launchers.driver import ClusterError
from launchers.kubernetes import pod_requests
from launchers.kubernetes.api import Api, Json, KubernetesRefusal
from launchers.kubernetes.controllers import Controller
from launchers.kubernetes.pods import Pod
from launchers.protocol import MAX_LOG_CHARS, Decision

LOG_LINES = 200
LOG_BYTES = 4 * MAX_LOG_CHARS
LOG_TIMEOUT_S = 2
_GONE = (404, 409)


def bind(api: Api, pod: Pod, node: str, decision: Decision, sealed_token: str, *, only_tries: bool = False) -> None:
    annotations = {
        pod_requests.ATTEMPT: str(decision.attempt),
        pod_requests.JOB_ID: str(decision.job.id),
        pod_requests.URL: decision.url,
        pod_requests.NOTICE: str(decision.notice_s),
    }
    annotations |= {pod_requests.SEALED_TOKEN: sealed_token} if sealed_token else {}
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}
    api.call("POST", f"{pod.path}/binding", binding, **({"dryRun": "All"} if only_tries else {}))


def limit_time(api: Api, pod: Pod, limit_s: int) -> None:
    """The kubelet then ends it so long after taking it on."""
    api.call("PATCH", pod.path, {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": limit_s}})


def succeed(api: Api, pod: Pod) -> None:
    message = "The pod that it replaces finished the work during its notice."
    _set_status(api, pod, {"phase": "Succeeded", "reason": "DoneInTranche", "message": message})


def set_condition(api: Api, pod: Pod, kind: str, message: str = "") -> None:
    _set_status(api, pod, {"conditions": [{"type": kind, "status": "True", "message": message}]})


def fail(api: Api, pod: Pod, reason: str, message: str) -> None:
    """Have a bound pod give up its node and stay as a failed pod. The kubelet keeps a condition that is not its own."""
    set_condition(api, pod, f"tranche/{reason}", message)
    limit_time(api, pod, 1)
    if pod.started_s is None:
        # No kubelet has taken it on, so none would confirm its end.
        _set_status(api, pod, {"phase": "Failed", "reason": reason, "message": message})


def delete(api: Api, pod: Pod, grace_s: int) -> None:
    try:
        api.call("DELETE", pod.path, {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}})
    except KubernetesRefusal as refusal:
        if refusal.status not in _GONE:
            raise


def suspend(api: Api, namespace: str, controller: Controller, reason: str) -> None:
    spec = {"runPolicy": {"suspend": True}} if controller.is_kubeflow_job else {"suspend": True}
    metadata = {"uid": controller.uid, "annotations": {"tranche/ended": reason}}
    api.call("PATCH", controller.path(namespace), {"metadata": metadata, "spec": spec})


def explain(api: Api, pod: Pod, message: str) -> None:
    """Show why a pod waits. The reason is not Unschedulable, for which an autoscaler would add nodes."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "WaitingForTranche", "message": message}
    _set_status(api, pod, {"conditions": [condition]})


def record_event(api: Api, pod: Pod, reason: str, message: str, *, kind: str = "Warning") -> None:
    """`kubectl describe` and `kubectl events` show it."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    event = {"metadata": {"generateName": "tranche-"}, "involvedObject": about, "type": kind, "count": 1}
    story = {"reason": reason, "message": message, "source": {"component": pod_requests.SCHEDULER}}
    with suppress(KubernetesRefusal):
        times = {"firstTimestamp": now, "lastTimestamp": now}
        api.call("POST", f"/api/v1/namespaces/{pod.namespace}/events", event | story | times)


def log_tail(api: Api, pod: Pod) -> str:
    try:
        query: dict[str, str | int] = {"container": pod.container, "tailLines": LOG_LINES}
        return api.text(f"{pod.path}/log", LOG_TIMEOUT_S, limitBytes=LOG_BYTES, **query)
    except (KubernetesRefusal, ClusterError):
        return ""


def _set_status(api: Api, pod: Pod, status: Json) -> None:
    api.call("PATCH", f"{pod.path}/status", {"metadata": {"uid": pod.uid}, "status": status})
