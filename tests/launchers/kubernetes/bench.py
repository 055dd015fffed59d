"""The real driver on the real API server, under the shipped permissions. The test decides in Tranche's place."""

import re
import secrets
import time
from base64 import b64decode
from contextlib import suppress

from launchers.driver import ClusterError
from launchers.journal import Journal
from launchers.kubernetes.api import Api
from launchers.kubernetes.credentials import from_kubeconfig
from launchers.kubernetes.driver import KubernetesCluster
from launchers.protocol import Decision, Work
from tests.launchers.kubernetes.control_plane import a_pod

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
        """Like `eventually`, while the driver is called as its core would."""
        deadline = time.monotonic() + 60
        while True:
            with suppress(ClusterError):
                self.driver.look()
                self.driver.inventory()
                if answer := probe():
                    return answer
            assert time.monotonic() < deadline, "It never came to pass."
            time.sleep(0.02)

    def catch_up(self):
        """Returns once the driver has seen all that has happened to nodes and pods so far."""
        held, mark = self.node("b").foreign_memory_mib, secrets.token_hex(4)
        self.kube.create(a_pod(f"marker-{mark}", 0, nodeName="b", requests={"memory": "1Mi"}))
        self.kube.call("PATCH", self.kube.path("Node", "b"), {"metadata": {"labels": {"mark": mark}}})
        self.until(lambda: self.node("b").foreign_memory_mib > held and self.node("b").labels.get("mark") == mark)

    def offer(self, name, is_right=lambda arrival: not arrival.waits_for):
        """The arrival of this name, once it is as expected."""
        return self.until(lambda: next((a for a in self.driver.arrivals() if a.name == name and is_right(a)), None))

    def nodes_for(self, name):
        """Those on which Tranche would place the arrival of this name."""
        arrival = self.offer(name)
        labelled = (node for node in self.driver.inventory() if node.labels.items() >= arrival.labels.items())
        return "".join(node.name for node in labelled if set(node.taints) <= set(arrival.tolerations))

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
        work |= {"key": arrival.key, "labels": arrival.labels, "roles": list(arrival.roles)} if arrival else {}
        work |= {} if arrival else {"scopes": [self.kube.namespace]}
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
        event = self.event(attempt, "ended", "failed", "refused", "deferred", "lost", "cancelled", "timed-out")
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
