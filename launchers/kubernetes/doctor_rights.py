"""Whether the launcher has the rights that the shipped manifests give it."""

from collections.abc import Sequence

from launchers.findings import Examination, Severity
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.pods import Pod

ACCOUNT = "system:serviceaccount:tranche:launcher"
# Each is a verb, and a resource as `kubectl auth can-i` takes it.
TO_OBSERVE = ("list nodes", "watch nodes", "get pods", "list pods", "watch pods")
TO_SCHEDULE = (
    *("patch pods/status", "create events", "watch persistentvolumeclaims", "watch storageclasses.storage.k8s.io"),
    *("watch persistentvolumes", "patch persistentvolumes", "watch jobs.batch", "get pytorchjobs.kubeflow.org"),
)
IN_A_NAMESPACE = (
    *("create pods/binding", "create pods", "patch pods", "delete pods", "get pods/log", "create secrets"),
    *("patch persistentvolumeclaims", "patch jobs.batch", "patch jobsets.jobset.x-k8s.io"),
    *("patch pytorchjobs.kubeflow.org", "patch trainjobs.trainer.kubeflow.org"),
)
_REVIEWS = "/apis/authorization.k8s.io/v1"


def check(found: Examination, api: Api, gpu_pods: Sequence[Pod]) -> None:
    """A right to schedule is only advice until a pod waits for Tranche."""
    awaited = {pod.namespace for pod in gpu_pods if pod.is_waiting or pod.was_bound_by_tranche}

    def require(rights: Sequence[str], namespace: str, purpose: str, fix: str, *, is_needed: bool) -> None:
        lacking = ", ".join(right for right in rights if not _may(api, right, namespace))
        right, wrong = f"The launcher may {purpose}.", f"To {purpose}, the launcher lacks: {lacking}. {fix}"
        found.check("permissions", not lacking, right, wrong, Severity.PROBLEM if is_needed else Severity.ADVICE)

    require(TO_OBSERVE, "", "observe", "Apply observe.yaml.", is_needed=True)
    require(TO_SCHEDULE, "", "schedule", "Apply schedule.yaml.", is_needed=bool(awaited))
    for name in sorted({pod.namespace for pod in gpu_pods}):
        fix = f"Apply schedule.yaml, and run `kubectl apply -n {name} -f namespace.yaml`."
        require(IN_A_NAMESPACE, name, f"schedule in {name}", fix, is_needed=name in awaited)


def _may(api: Api, right: str, namespace: str) -> bool:
    """An administrator asks about the launcher's account. Anyone else is taken to be the launcher."""
    verb, name = right.split()
    name, _, subresource = name.partition("/")
    resource, _, group = name.partition(".")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
    spec = {"resourceAttributes": asked}
    try:
        review = api.call("POST", f"{_REVIEWS}/subjectaccessreviews", {"spec": spec | {"user": ACCOUNT}})
    except KubernetesRefusal:
        review = api.call("POST", f"{_REVIEWS}/selfsubjectaccessreviews", {"spec": spec})
    return bool(review["status"]["allowed"])
