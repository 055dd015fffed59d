"""Whether the claim for checkpoint folders is there, and can be shared."""

from collections.abc import Sequence

from launchers.doctor import some
from launchers.findings import Examination, Finding, Severity
from launchers.kubernetes.api import Api, KubernetesRefusal
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.storage import read_claim

SUBJECT = "jobs claim"


def check(found: Examination, api: Api, name: str, pods: Sequence[Pod]) -> None:
    """It is looked for wherever a pod is Tranche's, since only the server knows which namespaces are mapped."""
    if not name:
        text = "Submitted jobs have no checkpoint folder, and cannot take over another's."
        found.findings.append(Finding(SUBJECT, Severity.ADVICE, f"{text} Give --jobs-claim here and to the launcher."))
        return
    try:
        pages = api.pages("/api/v1/persistentvolumeclaims")
        listed = [read_claim(each) for page in pages for each in page["items"] or ()]
    except KubernetesRefusal as refusal:
        found.findings.append(Finding(SUBJECT, Severity.ADVICE, f"It cannot be read. Apply schedule.yaml: {refusal}."))
        return
    claims = {each.namespace: each for each in listed if each.name == name and not each.is_deleted}
    lacking = {pod.namespace for pod in pods if pod.is_waiting or pod.was_bound_by_tranche} - claims.keys()
    where = some(lacking) or "any namespace"
    wrong = f"There is no claim {name} in {where}, so submitted jobs cannot start. Create it in each mapped namespace."
    found.check(SUBJECT, claims and not lacking, f"The claim {name} is in {some(claims)}.", wrong)
    if unshared := [each.namespace for each in claims.values() if "ReadWriteMany" not in each.shape.access]:
        text = f"Pods on several nodes cannot write to {name} in {some(unshared)}. Make it ReadWriteMany."
        found.findings.append(Finding(SUBJECT, Severity.PROBLEM, text))
    if unbound := [each.namespace for each in claims.values() if not each.is_bound]:
        text = f"The claim {name} has no volume yet in {some(unbound)}. Unless it waits for a first pod, see why."
        found.findings.append(Finding(SUBJECT, Severity.ADVICE, text))
