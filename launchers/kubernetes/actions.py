"""The launcher's calls on pods. Each names the pod's uid, so it never hits a later pod of the same name."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

from launchers.driver import ClusterError
from launchers.kubernetes import pod_requests
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.pods import JOB_TRACKING, Controller, Pod
from launchers.protocol import MAX_LOG_CHARS, Decision

LOG_LINES = 200
LOG_TIMEOUT_S = 2
_GONE = (404, 409)

log = logging.getLogger(__name__)


def bind(api: Api, pod: Pod, node: str, decision: Decision, sealed_token: str, *, only_tries: bool = False) -> None:
    annotations = {
        pod_requests.ATTEMPT: str(decision.attempt),
        pod_requests.JOB_ID: str(decision.job.id),
        pod_requests.URL: decision.url,
    }
    annotations |= {pod_requests.SEALED_TOKEN: sealed_token} if sealed_token else {}
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}
    api.call("POST", f"{pod.path}/binding", binding, **({"dryRun": "All"} if only_tries else {}))


def evict(api: Api, pod: Pod, grace_s: int) -> None:
    """Delete the pod, as kube-scheduler does to preempt. A disruption budget could refuse an eviction for ever."""
    if pod.is_tracked:
        # The Job controller does the same to pods that it deletes itself. It then neither counts the pod as a success
        # if it checkpoints and exits with 0, nor spends a retry on it, nor backs off for minutes before replacing it.
        try:
            untracked = {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}
            api.call("PATCH", pod.path, {"metadata": untracked})
        except KubernetesRefusal as refusal:
            if refusal.status not in _GONE:
                log.warning("The Job of %s/%s will count its eviction: %s", pod.namespace, pod.name, refusal)
    delete(api, pod, grace_s)


def delete(api: Api, pod: Pod, grace_s: int) -> None:
    try:
        api.call("DELETE", pod.path, {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}})
    except KubernetesRefusal as refusal:
        if refusal.status not in _GONE:
            raise


def suspend(api: Api, namespace: str, job: Controller, reason: str) -> None:
    change = {"metadata": {"uid": job.uid, "annotations": {"tranche/ended": reason}}, "spec": {"suspend": True}}
    api.call("PATCH", f"/apis/batch/v1/namespaces/{namespace}/jobs/{quote(job.name, safe='')}", change)


def explain(api: Api, pod: Pod, message: str) -> None:
    """Show why a pod waits. The reason is not Unschedulable, for which an autoscaler would add nodes."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "WaitingForTranche", "message": message}
    api.call("PATCH", f"{pod.path}/status", {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}})


def warn(api: Api, pod: Pod, reason: str, message: str) -> None:
    """Record a warning event on the pod, which `kubectl describe` shows."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    event = {"metadata": {"generateName": "tranche-"}, "involvedObject": about, "type": "Warning", "count": 1}
    story = {"reason": reason, "message": message, "source": {"component": pod_requests.SCHEDULER}}
    with suppress(KubernetesRefusal):
        times = {"firstTimestamp": now, "lastTimestamp": now}
        api.call("POST", f"/api/v1/namespaces/{pod.namespace}/events", event | story | times)


def log_tail(api: Api, pod: Pod) -> str:
    try:
        query: dict[str, str | int] = {"container": pod.container, "tailLines": LOG_LINES}
        return api.text(f"{pod.path}/log", LOG_TIMEOUT_S, limitBytes=4 * MAX_LOG_CHARS, **query)
    except (KubernetesRefusal, ClusterError):
        return ""
