"""What `tranche doctor` checks of a Kubernetes cluster. Nothing here changes the cluster."""

import re
import time
from collections.abc import Sequence

from formats.kubernetes.gpus import NVIDIA
from launchers.doctor import some
from launchers.driver import ClusterError
from launchers.findings import Examination, Finding, Severity
from launchers.inventory import Health
from launchers.kubernetes import doctor_claim, doctor_rights
from launchers.kubernetes.api import Api, Json, KubernetesRefusal
from launchers.kubernetes.nodes import BAD_CONDITIONS, POOL_TAINT, KubernetesNode, KubernetesNodes, read_live_node
from launchers.kubernetes.outside_use import size_of
from launchers.kubernetes.pod_requests import SCHEDULER, not_honoured
from launchers.kubernetes.pods import Pod, Taint, read_pod
from launchers.protocol import Payer, ScopeKind

OLDEST_VERSION = (1, 30)
LARGEST_SKEW_S = 5
_POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
_POOL = Taint(POOL_TAINT, "", "NoSchedule")
_STAND_IN = "tranche-stand-in"
_HAS_A_CARD = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


def examine(api: Api, jobs_claim: str = "") -> Examination:
    """Raises `ClusterError` if the API server cannot be reached."""
    found = Examination()
    try:
        _check_version(found, api)
        _check_clock(found, api)
        _check_contents(found, api, jobs_claim)
    except KubernetesRefusal as refusal:
        if refusal.status != 403:
            raise ClusterError(f"The server answers with an error ({refusal}). Check its address and health.") from None
        fix = "Apply observe.yaml and use its account, or an administrator's."
        found.findings.append(
            Finding("permissions", Severity.PROBLEM, f"Nothing more can be checked: {refusal}. {fix}")
        )
    return found


def _check_contents(found: Examination, api: Api, jobs_claim: str) -> None:
    nodes = [read_live_node(each, BAD_CONDITIONS) for each in _listing(api, "/api/v1/nodes")]
    manifests = _listing(api, "/api/v1/pods")
    pods = [read_pod(each) for each in manifests]
    gpu_pods = [pod for pod in pods if not pod.has_ended and size_of(pod, {})[0]]
    fleet = KubernetesNodes(0, {})
    fleet.see({node.report.name: node for node in nodes})
    found.nodes = fleet.reports((), ())
    found.payers = {Payer(ScopeKind.NAMESPACE, pod.namespace, pod.user, pod.project) for pod in gpu_pods}
    doctor_rights.check(found, api, gpu_pods)
    doctor_claim.check(found, api, jobs_claim, pods)
    _check_nodes(found, nodes)
    _check_taints(found, nodes, pods)
    _check_admission(found, api, manifests)
    _check_pods(found, pods, manifests)


def _check_pods(found: Examination, pods: Sequence[Pod], manifests: Sequence[Json]) -> None:
    turned_away = [f"{pod.namespace}/{pod.name} ({pod.problem})" for pod in pods if pod.is_waiting and pod.problem]
    wrong = f"These pods name Tranche, and cannot be queued as they are: {some(turned_away)}."
    found.check("pods", not turned_away, "Every pod that waits for Tranche can be queued.", wrong)
    live = [(pod, each) for pod, each in zip(pods, manifests, strict=True) if not (pod.has_ended or pod.is_waiting)]
    asking = ((pod, not_honoured(each["spec"])) for pod, each in live if pod.gpus)
    if unfit := [f"{pod.namespace}/{pod.name} ({what})" for pod, what in asking if what]:
        fix = "Before you apply admission.yaml, have their owners do without that, or exempt their namespaces."
        text = f"These GPU pods ask for what Tranche cannot honour: {some(unfit)}. {fix}"
        found.findings.append(Finding("pods", Severity.ADVICE, text))
    if any((each["metadata"].get("labels") or {}).get("app.kubernetes.io/name") == _STAND_IN for _, each in live):
        text = (
            "It starts Tranche's pods out of turn. Unless the launcher only observes, delete what stand-in.yaml made."
        )
        found.findings.append(Finding("stand-in", Severity.ADVICE, text))


def _check_version(found: Examination, api: Api) -> None:
    version = api.call("GET", "/version").get("gitVersion", "")
    is_recent = tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_VERSION
    wrong = "Kubernetes is {}. Upgrade it to {}.{} or later.".format(version, *OLDEST_VERSION)
    found.check("version", is_recent, f"Kubernetes is {version}.", wrong)


def _check_clock(found: Examination, api: Api) -> None:
    before_s, theirs_s, after_s = time.time(), api.clock_s(), time.time()
    skew_s = max(before_s - theirs_s - 1, theirs_s - after_s)
    wrong = f"This machine's clock is {skew_s:.0f} s off the API server's, which shifts charges. Run NTP on both."
    found.check("clock", skew_s <= LARGEST_SKEW_S, "This machine's clock agrees with the API server's.", wrong)


def _check_nodes(found: Examination, nodes: Sequence[KubernetesNode]) -> None:
    fix = "Install the GPU vendor's device plugin, or read why its pods do not run there."
    bare = [node.report.name for node in nodes if _has_a_card(node) and not node.report.gpus]
    gpus = sum(node.gpus for node in found.nodes)
    wrong = f"These nodes have a card, and offer no GPU: {some(bare)}." if bare else f"No node offers {NVIDIA}."
    found.check("device plugin", gpus and not bare, f"{len(found.nodes)} nodes offer {gpus} GPUs.", f"{wrong} {fix}")
    unwell = [f"{node.name} ({node.health_reason})" for node in found.nodes if node.health is not Health.HEALTHY]
    wrong = f"These nodes take no work until they are repaired or uncordoned: {some(unwell)}."
    found.check("nodes", not unwell, "Every GPU node is in service.", wrong, Severity.ADVICE)


def _has_a_card(node: KubernetesNode) -> bool:
    return bool(node.report.gpu_model) or any(node.report.labels.get(label) == "true" for label in _HAS_A_CARD)


def _check_taints(found: Examination, nodes: Sequence[KubernetesNode], pods: Sequence[Pod]) -> None:
    with_gpus = {node.report.name: node for node in nodes if node.report.gpus}
    taints = {taint.key for node in with_gpus.values() for taint in node.taints}
    is_open = not with_gpus or any(not node.taints for node in with_gpus.values())
    wrong = f"Every GPU node has a taint ({some(taints)}), so each job must tolerate one, as with `--tolerate`."
    found.check("taints", is_open, "Some GPU nodes are open to every job.", wrong, Severity.ADVICE)
    pool = {name for name, node in with_gpus.items() if POOL_TAINT in node.report.taints}
    daemons = (pod for pod in pods if pod.node in pool and pod.is_daemon)
    barred = [pod.controller.name for pod in daemons if pod.controller and not pod.tolerates(_POOL)]
    if pool:
        wrong = f"These DaemonSets could not restart in the pool. Have them tolerate {POOL_TAINT}: {some(barred)}."
        found.check("node pool", not barred, f"The DaemonSets of the pool tolerate {POOL_TAINT}.", wrong)


def _check_admission(found: Examination, api: Api, pods: Sequence[Json]) -> None:
    """The pods that run now show what the policies would stop."""
    subject = "admission policy"
    needing_devices = {pod["metadata"]["namespace"] for pod in pods if _is_device_daemon(pod)}
    try:
        binding = api.call("GET", f"{_POLICIES}ybindings/tranche-gpu-pods")["spec"]
        binders = str(api.call("GET", f"{_POLICIES}ies/tranche-bindings")["spec"]["validations"])
    except KubernetesRefusal as refusal:
        absent = "Pods can take GPUs without Tranche. Once Tranche schedules all nodes, apply admission.yaml."
        absent += f" It must exempt NVIDIA's DaemonSets, in {some(needing_devices)}." if needing_devices else ""
        text = absent if refusal.status == 404 else f"It cannot be read. Apply the latest observe.yaml: {refusal}."
        found.findings.append(Finding(subject, Severity.ADVICE, text))
        return
    wrong = "It only warns. Set validationActions to [Deny] in admission.yaml."
    found.check(subject, "Deny" in binding["validationActions"], "It is enforced.", wrong, Severity.ADVICE)
    rules = binding.get("matchResources", {}).get("namespaceSelector", {}).get("matchExpressions", ())
    exempt = {name for rule in rules if rule["operator"] == "NotIn" for name in rule["values"]}
    stopped = needing_devices - exempt
    wrong = f"It would keep NVIDIA's DaemonSets from restarting. In admission.yaml, exempt {some(stopped)}."
    found.check(subject, not stopped, "It lets NVIDIA's DaemonSets run.", wrong)
    others = {pod["spec"].get("schedulerName", SCHEDULER) for pod in pods} - {SCHEDULER, "default-scheduler"}
    if unnamed := [name for name in others if name not in binders]:
        text = f"Pods name other schedulers: {some(unnamed)}. See that admission.yaml lets their accounts bind pods."
        found.findings.append(Finding(subject, Severity.ADVICE, text))


def _is_device_daemon(pod: Json) -> bool:
    variables = (each for container in pod["spec"]["containers"] for each in container.get("env") or ())
    return read_pod(pod).is_daemon and any(
        "valueFrom" in each or each.get("value", "") not in ("", "none", "void")
        for each in variables
        if each["name"] == "NVIDIA_VISIBLE_DEVICES"
    )


def _listing(api: Api, path: str) -> list[Json]:
    return [item for page in api.pages(path) for item in page["items"] or ()]
