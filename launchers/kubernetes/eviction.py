"""Making a pod leave, so that its controller replaces it and counts nothing against it."""

import logging
import time
from contextlib import suppress
from dataclasses import astuple

from launchers.kubernetes import actions
from launchers.kubernetes.api import Api, Json, KubernetesRefusal
from launchers.kubernetes.controllers import Controller
from launchers.kubernetes.pod_requests import RELEASED_BY
from launchers.kubernetes.pods import Pod, read_pod

TRIES = 3
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_SELECTED_BY = ("batch.kubernetes.io/controller-uid", "controller-uid", "training.kubeflow.org/job-name")

log = logging.getLogger(__name__)


def evict(api: Api, pod: Pod, grace_s: int) -> None:
    """Delete the pod, as kube-scheduler does to preempt. A disruption budget could refuse an eviction for ever."""
    for tries_left in reversed(range(TRIES)):
        try:
            found = api.call("GET", pod.path)
            now = read_pod(found)
            if now.uid != pod.uid or (now.phase == "Succeeded" and now.grace_s is None and not now.former_controller):
                # It has finished in the meantime, and its Job may have counted that.
                return
            if now.phase == "Failed" and now.controller and now.controller.is_job and not _is_tracked(found):
                # Its Job has dealt with that, and keeps the pod to show why.
                return
            if now.controller and now.controller.counts_pods:
                api.call("PATCH", pod.path, _release(now.controller, found["metadata"]["resourceVersion"]))
        except KubernetesRefusal as refusal:
            if refusal.status == 409 and tries_left:
                continue
            if refusal.status == 409 or refusal.may_pass:
                raise
            if refusal.status != 404:
                log.warning("The controller of %s/%s will count its eviction: %s", pod.namespace, pod.name, refusal)
        break
    actions.delete(api, pod, grace_s)


def ask_for_replacement(api: Api, gone: Pod) -> None:
    """Kubeflow gives the new pod the old one's name. It has backed off while that was taken, and a change wakes it."""
    if (controller := gone.former_controller) and controller.is_kubeflow_job:
        change = {"metadata": {"uid": controller.uid, "annotations": {"tranche/pod-left-at": str(time.time())}}}
        with suppress(KubernetesRefusal):
            api.call("PATCH", controller.path(gone.namespace), change)


def _is_tracked(pod: Json) -> bool:
    return _JOB_TRACKING in (pod["metadata"].get("finalizers") or ())


def _release(controller: Controller, version: str) -> Json:
    """Take a pod from its controller.

    A Job would spend a retry on it, and a PyTorchJob fails as soon as a pod is being deleted. Both would take an exit
    with status 0 for success, though the pod has only saved its work.
    """
    metadata = {
        "resourceVersion": version,
        "ownerReferences": [{"$patch": "delete", "uid": controller.uid}],
        "$deleteFromPrimitiveList/finalizers": [_JOB_TRACKING],
        "labels": dict.fromkeys(_SELECTED_BY),
        "annotations": {RELEASED_BY: " ".join(astuple(controller))},
    }
    return {"metadata": metadata}
