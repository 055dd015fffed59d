"""The time from a start decision to the last pod's binding: python -m benchmarks.kubernetes

It needs etcd, kube-apiserver and kube-controller-manager on PATH, and starts its own control plane on loopback.
"""

import importlib
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import report, scratch, served, until
from launchers.client import KeepAliveClient
from launchers.kubernetes.api import Api, Json
from launchers.kubernetes.credentials import from_kubeconfig

NODES = 128
GANGS = {1: 60, 8: 20}
"""By a gang's size, how many are started."""
OTHER_PODS = 500

# The tests' helpers carry no types.
planes: Any = importlib.import_module("tests.launchers.kubernetes.control_plane")


def measure(folder: Path) -> None:
    with planes.control_plane(folder) as kube, served(folder) as lab:
        kube.enter_namespace()
        for number in range(NODES):
            kube.add_node(f"gpu-{number}")
        for number in range(OTHER_PODS):
            kube.create(planes.a_pod(f"other-{number}", 0, nodeName=f"gpu-{number % NODES}"))
        token = lab.add_cluster("h100")
        lab.admin.call("POST", "scopes", {"cluster": "h100", "name": kube.namespace, "account": "project"})
        watcher, feed = Api(from_kubeconfig(kube.kubeconfig())), _Feed(KeepAliveClient(lab.admin.url, token))
        with lab.launcher(token, "kubernetes", f"--kubeconfig={kube.kubeconfig()}"):
            until(lambda: len(lab.admin.call("GET", "clusters/h100/nodes")) >= NODES)
            for size, count in GANGS.items():
                times = [_start_one(kube, watcher, feed, f"gang-{size}-{number}", size) for number in range(count)]
                for index, what in enumerate(["Decision", "Creation of the last pod"]):
                    report(f"{what} to the last binding, gangs of {size}", [each[index] for each in times])


class _Feed:
    """Reads the feed beside the launcher, under its lease, which is the cluster's first."""

    def __init__(self, client: KeepAliveClient) -> None:
        self._client, self._position = client, 0

    def next_decision(self) -> float:
        [decision] = self._client.call("GET", "launcher/decisions", epoch=1, after=self._position, wait_s=25)[
            "decisions"
        ]
        self._position = decision["position"]
        return time.monotonic()


def _start_one(kube: Any, watcher: Api, feed: _Feed, name: str, size: int) -> tuple[float, float]:
    pods = [planes.a_pod(f"{name}-{rank}", 4, labels={"gang": name, "gang-size": size}) for rank in range(size)]
    version, created = kube.create(*pods)["metadata"]["resourceVersion"], time.monotonic()
    bound: dict[str, Json] = {}
    with watcher.watch(kube.path("Pod"), version) as events:
        decided = feed.next_decision()
        while len(bound) < size:
            pod = next(events)["object"]
            if pod.get("spec", {}).get("nodeName") and pod["metadata"]["name"].startswith(f"{name}-"):
                bound[pod["metadata"]["name"]] = pod
        now = time.monotonic()
    kube.run(*bound.values())
    return now - decided, now - created


if __name__ == "__main__":
    if missing := planes.missing_programs():
        sys.exit(f"{', '.join(missing)} not on PATH")
    with scratch() as temporary:
        measure(temporary)
