"""The time from a start decision to the last pod's binding: python -m benchmarks.kubernetes

It needs etcd, kube-apiserver and kube-controller-manager on PATH, and starts its own control plane on loopback.
"""

import importlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.live import first_administrator, running
from launchers.client import Client
from launchers.kubernetes.api import Api, Json
from launchers.kubernetes.credentials import from_kubeconfig

NODES = 128
GANGS = {1: 60, 8: 20}
"""By a gang's size, how many are started."""
OTHER_PODS = 500

# The tests' helpers carry no types.
planes: Any = importlib.import_module("tests.launchers.kubernetes.control_plane")


@contextmanager
def launcher(url: str, token: str, kubeconfig: Path, records: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "portal.cli", "launcher", "kubernetes", f"--kubeconfig={kubeconfig}"]
    environment = os.environ | {"TRANCHE_URL": url, "TRANCHE_TOKEN": token}
    with subprocess.Popen([*command, f"--records={records}"], env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)


def measure(folder: Path) -> None:
    with planes.control_plane(folder) as kube, running("serve", str(folder / "data")) as (_, url):
        kube.enter_namespace()
        for number in range(NODES):
            kube.add_node(f"gpu-{number}")
        for number in range(OTHER_PODS):
            kube.create(planes.a_pod(f"other-{number}", 0, nodeName=f"gpu-{number % NODES}"))
        admin = Client(url, first_administrator(str(folder / "data")))
        admin.call("POST", "clusters", {"name": "h100", "nodes": 1})
        admin.call("POST", "accounts", {"parent": "", "name": "project", "is_project": True})
        _map(kube.namespace, folder / "data")
        token = admin.call("POST", "tokens", {"name": "benchmark", "cluster": "h100"})["secret"]
        watcher, feed = Api(from_kubeconfig(kube.kubeconfig())), _Feed(Client(url, token))
        with launcher(url, token, kube.kubeconfig(), folder / "records"):
            while len(admin.call("GET", "clusters/h100/nodes")) < NODES:
                time.sleep(0.2)
            for size, count in GANGS.items():
                times = [_start_one(kube, watcher, feed, f"gang-{size}-{number}", size) for number in range(count)]
                for index, what in enumerate(["Decision", "Creation of the last pod"]):
                    cuts = statistics.quantiles([each[index] * 1000 for each in times], n=100, method="inclusive")
                    figures = f"p50 {cuts[49]:.0f} ms, p95 {cuts[94]:.0f} ms"
                    print(f"{what} to the last binding, {count} gangs of {size}: {figures}")


class _Feed:
    """Reads the feed beside the launcher, under its lease, which is the cluster's first."""

    def __init__(self, client: Client) -> None:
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


def _map(namespace: str, data: Path) -> None:
    code = (
        "from budgets.accounts import find_account; from scheduling import clusters, payers\n"
        f"payers.map_scope(actor=None, cluster=clusters.find_cluster('h100'), name={namespace!r}, "
        "account=find_account('project'))"
    )
    command = [sys.executable, "-m", "django", "shell", "--settings=portal.settings", "--no-imports", "-c", code]
    subprocess.run(command, env=os.environ | {"TRANCHE_DATA": str(data)}, check=True)


if __name__ == "__main__":
    os.environ["no_proxy"] = "*"
    if missing := planes.missing_programs():
        sys.exit(f"{', '.join(missing)} not on PATH")
    with tempfile.TemporaryDirectory(prefix="tranche-benchmark-") as temporary:
        measure(Path(temporary))
