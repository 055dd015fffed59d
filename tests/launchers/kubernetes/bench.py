"""The real driver on the real API server, under the shipped permissions. The test decides in Tranche's place."""

import re
from base64 import b64decode
from contextlib import suppress

from launchers.driver import ClusterError
from launchers.journal import Journal
from launchers.kubernetes.api import Api
from launchers.kubernetes.credentials import from_kubeconfig
from launchers.kubernetes.driver import KubernetesCluster
from launchers.protocol import Decision, Work
from tests.installation import eventually

URL = "https://tranche.test"


class Killed(BaseException):
    pass


class MeddledApi(Api):
    """Calls `after_write` once each write has been carried out."""

    def after_write(self, method, path, query):
        pass

    def call(self, method, path, body=None, **query):
        answer = super().call(method, path, body, **query)
        if method != "GET":
            self.after_write(method, path, query)
        return answer


class Bench:
    def __init__(self, kube, path):
        self.kube, self.path, self.driver, self.decisions = kube, path, None, {}
        self.kubeconfig = kube.kubeconfig()
        self.restart()

    def restart(self, *, look=True, **options):
        if self.driver:
            self.driver.close()
        self.api = MeddledApi(from_kubeconfig(self.kubeconfig))
        self.driver = KubernetesCluster(Journal(self.path), self.api, **options)
        if look:
            self.until(lambda: True)

    def until(self, probe):
        def look():
            with suppress(ClusterError):
                self.driver.look()
                return probe()

        return eventually(look)

    def catch_up(self):
        """Returns once the driver has seen all that has happened so far."""
        before = self.node("b")
        self.kube.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"generateName": "marker-"},
                "spec": {"nodeName": "b", "containers": [{"name": "m", "image": "m", "resources": _ONE_MIB}]},
            }
        )
        mark = str(int(before.labels.get("mark", 0)) + 1)
        self.kube.call("PATCH", self.kube.path("Node", "b"), {"metadata": {"labels": {"mark": mark}}})
        self.until(lambda: self.node("b").memory_mib < before.memory_mib and self.node("b").labels.get("mark") == mark)

    def node(self, name):
        return next((node for node in self.driver.inventory() if node.name == name), None)

    def arrive(self, *things):
        """The one arrival that these make."""
        known = {each.key for each in self.driver.arrivals()}
        self.kube.create(*things)
        [arrival] = self.until(lambda: [each for each in self.driver.arrivals() if each.key not in known])
        return arrival

    def start(self, attempt, nodes, arrival=None, notice_s=300, token="", **details):
        work = {"min_runtime_s": 60, "resumable": True, "command": [], "gpus_per_replica": 8}
        work |= {"key": arrival.key, "labels": arrival.labels} if arrival else {"scopes": [self.kube.namespace]}
        job = Work(id=7, replicas=len(nodes), **work | details)
        self.decisions[attempt] = Decision(0, "start", attempt, job, list(nodes), notice_s, URL, token)
        self.driver.start(self.decisions[attempt])

    def run(self, attempt, nodes, arrival=None, **details):
        """Start an attempt, and have its pods run. Returns them."""
        earlier = self.kube.bound()
        self.start(attempt, nodes, arrival, **details)
        pods = self.until(lambda: len(new := [p for p in self.kube.bound() if p not in earlier]) == len(nodes) and new)
        self.kube.run(*pods)
        self.event(attempt, "started")
        return pods

    def event(self, attempt, *kinds):
        def find():
            return next((each for each in self.driver.events() if each.attempt == attempt and each.kind in kinds), None)

        return self.until(find)

    def end_of(self, attempt):
        event = self.event(attempt, "ended", "failed", "refused", "lost")
        self.driver.acknowledge(self.driver.events())
        return event

    def variables(self, pod):
        """Those of its first container, as a kubelet would work them out."""

        def value(entry):
            match entry.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    return b64decode(self.kube.call("GET", self.kube.path("Secret", name))["data"][key]).decode()
                case {"fieldRef": {"fieldPath": path}}:
                    return pod["metadata"]["annotations"][path.split("'")[1]]
            return re.sub(r"\$\((\w+)\)", lambda named: earlier.get(named[1], named[0]), entry.get("value", ""))

        earlier = {}
        for entry in pod["spec"]["containers"][0]["env"]:
            earlier[entry["name"]] = value(entry)
        return earlier

    def reason_on(self, name):
        def shown():
            conditions = self.kube.pods(name)[0]["status"].get("conditions", ())
            return next((each.get("message") for each in conditions if each["type"] == "PodScheduled"), None)

        return self.until(shown)


_ONE_MIB = {"requests": {"memory": "1Mi"}}
