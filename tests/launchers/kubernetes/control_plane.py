"""A real etcd, API server and Job controller on loopback, with the shipped manifests applied. There is no kubelet."""

import json
import os
import re
import secrets
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.installation import eventually

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
MANIFESTS = Path(__file__).parents[3] / "deploy/kubernetes"
GPU = "nvidia.com/gpu"
CUSTOM_KINDS = {
    "PyTorchJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
}
"""The API server stores these. Their controllers do not run."""


def missing_programs():
    return [name for name in PROGRAMS if not shutil.which(name)]


def manifest(name):
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


def a_pod(name, gpus=8, *, labels=None, requests=None, **spec):
    """Its labels are given without their `tranche/`."""
    resources = {"limits": {GPU: gpus} if gpus else {}, "requests": requests or {}}
    spec = {"schedulerName": "tranche", "restartPolicy": "Never", **spec}
    spec.setdefault("containers", [{"name": "main", "image": "trainer", "resources": resources}])
    labels = {f"tranche/{key}": str(value) for key, value in (labels or {}).items()}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


def a_job(name, size=2, gpus=8, *, labels=None, **spec):
    pod = a_pod(name, gpus, labels={"gang": name, "gang-size": size} if labels is None else labels)
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "backoffLimit": 0, **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec | {"template": template}}


def a_thing(kind, name, version="v1", **fields):
    return {"apiVersion": CUSTOM_KINDS.get(kind, version), "kind": kind, "metadata": {"name": name}, **fields}


def a_claim(name, **spec):
    asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    return a_thing("PersistentVolumeClaim", name, spec=asked | spec)


def a_volume(name, size="2Gi", on=None, **spec):
    """`on` is the one node that reaches it."""
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "hostPath": {"path": "/data"}, **spec}
    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [on]}]}]
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if on else {}
    return a_thing("PersistentVolume", name, spec=spec | affinity)


def add_bound_claim(kube, name, on=None, **spec):
    """The volume comes first, or else the controller would bind the claim only at its next round."""
    volume = kube.create(a_volume(f"{kube.namespace}-{name}", on=on, **spec))
    eventually(lambda: kube.get(volume)["status"]["phase"] == "Available")
    claim = kube.create(a_claim(name, volumeName=volume["metadata"]["name"], **spec))
    eventually(lambda: kube.get(claim)["status"]["phase"] == "Bound")


def owned_by(owner, thing):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return thing | {"metadata": thing["metadata"] | {"ownerReferences": [reference]}}


class ControlPlane:
    """Its calls are an administrator's. Unless they say otherwise, they are about `namespace`."""

    def __init__(self, folder, url, token):
        self.folder, self.url, self.admin_token, self.namespace = folder, url, token, "default"
        self.certificate = folder / "apiserver.crt"
        tls, headers = ssl.create_default_context(cafile=self.certificate), {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=url, verify=tls, headers=headers, trust_env=False, timeout=60)

    def call(self, method, path, body=None, **query):
        headers = {"Content-Type": "application/strategic-merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, params=query, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def path(self, kind, name="", version="v1", namespace=None):
        plural = re.sub("policy$", "policie", re.sub("class$", "classe", kind.lower()))
        is_global = re.match("Namespace|Node|Cluster|Validating|Mutating|Custom|.*Class$|PersistentVolume$", kind)
        within = "" if is_global else f"/namespaces/{namespace or self.namespace}"
        return f"/api{'s' * ('/' in version)}/{version}{within}/{plural}s/{name}".rstrip("/")

    def path_for(self, thing, name=""):
        return self.path(thing["kind"], name, thing["apiVersion"], thing["metadata"].get("namespace"))

    def create(self, *things, **query):
        return [self.call("POST", self.path_for(thing), thing, **query) for thing in things][-1]

    def get(self, thing):
        return self.call("GET", self.path_for(thing, thing["metadata"]["name"]))

    def label_namespace(self, labels):
        self.call("PATCH", self.path("Namespace", self.namespace), {"metadata": {"labels": labels}})

    def enter_namespace(self, *, is_prepared=True):
        self.namespace = f"team-{secrets.token_hex(3)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        if is_prepared:
            self.create(*manifest("namespace.yaml"))
            eventually(lambda: self.may("create", "pods"))

    def may(self, verb, resource):
        """Whether the launcher may."""
        asked = {"verb": verb, "resource": resource, "namespace": self.namespace}
        review = {"spec": {"user": "system:serviceaccount:tranche:launcher", "resourceAttributes": asked}}
        return self.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    def token(self, account="launcher", namespace="tranche"):
        path = self.path("ServiceAccount", f"{account}/token", namespace=namespace)
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, token=None):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": token or self.token()}}],
        }
        (path := self.folder / f"kubeconfig-{secrets.token_hex(4)}").write_text(json.dumps(config))
        return path

    def add_node(self, name, gpus=8, *, labels=None, taints=(), **status):
        capacity = {GPU: gpus, "cpu": "64", "memory": "512Gi", "pods": "110"}
        status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}], **status}
        labels = {"kubernetes.io/hostname": name, **(labels or {})}
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": list(taints)}, "status": status}
        self.call("POST", self.path("Node"), node)

    def set_condition(self, node, kind, status):
        conditions = [{"type": kind, "status": status}]
        self.call("PATCH", self.path("Node", f"{node}/status"), {"status": {"conditions": conditions}})

    def job(self, name):
        return self.call("GET", self.path("Job", name, "batch/v1"))

    def pods(self, prefix=""):
        return [
            pod for pod in self.call("GET", self.path("Pod"))["items"] if pod["metadata"]["name"].startswith(prefix)
        ]

    def bound(self, prefix=""):
        """Those that a kubelet should be running."""
        live = (pod for pod in self.pods(prefix) if pod["status"]["phase"] in ("Pending", "Running"))
        return [pod for pod in live if pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]]

    def leaving(self, prefix=""):
        return [pod for pod in self.pods(prefix) if pod["metadata"].get("deletionGracePeriodSeconds")]

    def set_status(self, pod, **status):
        self.call("PATCH", self.path("Pod", f"{pod['metadata']['name']}/status"), {"status": status})

    def run(self, *pods):
        """Do as a kubelet does with a new pod."""
        for pod in pods:
            self.set_status(pod, phase="Running", startTime=timestamp())

    def reject(self, pod, reason, **status):
        """Do as a kubelet does with a pod that it does not admit."""
        self.set_status(pod, phase="Failed", reason=reason, message="Pod was rejected: It does not fit.", **status)

    def drain(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        self.call("POST", self.path("Pod", f"{pod['metadata']['name']}/eviction"), eviction)

    def exit(self, *pods, code=0, ago_s=0, message=""):
        """Do as a kubelet does when a pod's process ends."""
        for pod in pods:
            container = {"name": pod["spec"]["containers"][0]["name"], "image": "trainer", "imageID": ""}
            state = {"state": {"terminated": {"exitCode": code, "finishedAt": timestamp(ago_s), "message": message}}}
            self.set_status(pod, phase="Failed" if code else "Succeeded", containerStatuses=[container | state])
            if "deletionTimestamp" in pod["metadata"]:
                self.call("DELETE", self.path("Pod", pod["metadata"]["name"]), gracePeriodSeconds=0)

    def clear(self):
        # Without its account, a Job that is being deleted cannot leave a last pod behind.
        self.http.delete(self.path("ServiceAccount", "default"))
        self.call("DELETE", self.path("Job", version="batch/v1"), propagationPolicy="Background")
        self.call("DELETE", self.path("Pod"), gracePeriodSeconds=0)
        self.call("DELETE", self.path("Node"))


@contextmanager
def control_plane(folder):
    with ExitStack() as stack:

        def spawn(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            # Go spends much of a small server's time on collecting garbage.
            environment = os.environ | {"GOGC": "400"}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            )
            stack.callback(process.kill)
            return process

        etcd, peer, port = _free_ports(3)
        store, token = f"http://127.0.0.1:{etcd}", secrets.token_hex(16)
        spawn(
            *("etcd", "--data-dir=etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls=http://127.0.0.1:{peer}", f"--initial-advertise-peer-urls=http://127.0.0.1:{peer}"),
            *(f"--initial-cluster=default=http://127.0.0.1:{peer}", "--unsafe-no-fsync"),
        )
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (folder / "accounts.key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
        server = spawn(
            *("kube-apiserver", f"--etcd-servers={store}", "--cert-dir=.", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--authorization-mode=RBAC", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.0.0.0/24"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            # Without the node controller, nobody would lift the taint of a new node.
            *("--service-account-issuer=tranche-tests", "--disable-admission-plugins=TaintNodesByCondition"),
            "--enable-priority-and-fairness=false",
            *("--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1"),
        )

        def when_ready():
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-3000:]
            with suppress(OSError, httpx.TransportError):
                plane = ControlPlane(folder, f"https://127.0.0.1:{port}", token)
                return plane.http.get("/readyz").is_success and plane

        plane = eventually(when_ready, within_s=180)
        spawn(
            *("kube-controller-manager", f"--kubeconfig={plane.kubeconfig(token)}"),
            *("--controllers=job,persistentvolume-binder", "--secure-port=0", "--leader-elect=false"),
            *("--pvclaimbinder-sync-period=1s", "--kube-api-qps=500"),
        )
        plane.create(*manifest("observe.yaml"), *manifest("schedule.yaml"), *manifest("admission.yaml"))
        plane.create(*manifest("adopt.yaml"), *map(_definition, CUSTOM_KINDS))
        eventually(
            lambda: all(plane.http.get(plane.path(kind, "", at)).is_success for kind, at in CUSTOM_KINDS.items())
        )
        yield plane


def _definition(kind):
    (group, version), plural = CUSTOM_KINDS[kind].split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    about = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return about | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def timestamp(ago_s=0):
    return (datetime.now(UTC) - timedelta(seconds=ago_s)).strftime("%Y-%m-%dT%H:%M:%SZ")
