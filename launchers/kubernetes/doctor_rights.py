"""Whether the launcher has the rights that the shipped manifests give it."""

from collections import defaultdict
from collections.abc import Sequence

from launchers.doctor import some
from launchers.findings import Examination, Finding, Severity
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.pods import Pod

ACCOUNT = "system:serviceaccount:tranche:launcher"
# Each is a verb, and a resource as `kubectl auth can-i` takes it.
TO_OBSERVE = ("list nodes", "watch nodes", "get pods", "list pods", "watch pods")
TO_SCHEDULE = (
    *("patch pods/status", "create events", "watch persistentvolumeclaims", "watch storageclasses.storage.k8s.io"),
    *("watch persistentvolumes", "patch persistentvolumes", "get jobs.batch", "watch jobs.batch"),
    *("get pytorchjobs.kubeflow.org", "get mpijobs.kubeflow.org"),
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
    launcher = _Launcher(api)

    def report(lacking: str, purpose: str, fix: str, *, is_needed: bool) -> None:
        right, wrong = f"The launcher may {purpose}.", f"The launcher may not {purpose}: it lacks {lacking}. {fix}"
        found.check("permissions", not lacking, right, wrong, Severity.PROBLEM if is_needed else Severity.ADVICE)

    report(launcher.lacks(TO_OBSERVE), "observe", "Apply observe.yaml.", is_needed=True)
    report(launcher.lacks(TO_SCHEDULE), "schedule", "Apply schedule.yaml.", is_needed=bool(awaited))
    alike = defaultdict(list)
    for name in sorted({pod.namespace for pod in gpu_pods}):
        lacking = launcher.lacks(IN_A_NAMESPACE, name)
        alike[lacking, bool(lacking) and name in awaited].append(name)
    for (lacking, is_needed), names in alike.items():
        command = f"kubectl apply -n {names[0] if len(names) == 1 else 'NAMESPACE'} -f namespace.yaml"
        report(lacking, f"schedule in {some(names)}", f"Apply schedule.yaml, then `{command}`.", is_needed=is_needed)
    if launcher.is_self and (asker := _asker(api)) not in ("", ACCOUNT):
        text = f"These are the rights of {asker}. If the launcher runs as another account, ask as an administrator."
        found.findings.append(Finding("permissions", Severity.ADVICE, text))


class _Launcher:
    """An administrator asks about the launcher's account. Anyone else is taken to be the launcher."""

    def __init__(self, api: Api) -> None:
        self._api, self.is_self = api, False

    def lacks(self, rights: Sequence[str], namespace: str = "") -> str:
        lacking = [right for right in rights if not self._may(right, namespace)]
        return "all the rights for that" if len(lacking) == len(rights) else ", ".join(lacking)

    def _may(self, right: str, namespace: str) -> bool:
        verb, name = right.split()
        name, _, subresource = name.partition("/")
        resource, _, group = name.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
        kind, who = ("selfsubject", {}) if self.is_self else ("subject", {"user": ACCOUNT})
        try:
            review = self._api.call(
                "POST", f"{_REVIEWS}/{kind}accessreviews", {"spec": {"resourceAttributes": asked} | who}
            )
        except KubernetesRefusal as refusal:
            if self.is_self or refusal.status != 403:
                raise
            self.is_self = True
            return self._may(right, namespace)
        return bool(review["status"]["allowed"])


def _asker(api: Api) -> str:
    review = api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return str(review["status"]["userInfo"].get("username", ""))
