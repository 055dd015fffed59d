"""The time from a submission to its process running, and to apply a large inventory: python -m benchmarks.local"""

import getpass
import time
from pathlib import Path

from benchmarks.harness import Lab, in_django, report, scratch, served, start_waits_s
from launchers.client import KeepAliveClient
from launchers.inventory import NodeReport

SUBMISSIONS = 25
QUEUED = 1000
NODES, LABELS = 1000, 30

# One of these runs and leaves three GPUs free, on which none of the others fits. They are queued fifty at a time,
# because a cycle after each would take minutes.
_CROWD = f"""
import time
from django.db import transaction
from budgets.models import User
from scheduling.jobs.spec import JobRequest
from scheduling.jobs.submission import submit
request = JobRequest("crowd", ["host"], gpus_per_replica=5, min_runtime_s=0, command=["sleep", "600"])
admin = User.objects.get()
print(submit(actor=admin, request=request).job.pk)
for _ in range({QUEUED // 50}):
    with transaction.atomic():
        for _ in range(50):
            submit(actor=admin, request=request)
    time.sleep(0.2)
"""


def measure_inventory(lab: Lab) -> None:
    """With as many labels as NVIDIA's feature discovery gives a Kubernetes node."""
    launcher = KeepAliveClient(lab.admin.url, lab.add_cluster("large"))
    epoch = launcher.call("PUT", "launcher/inventory", {"launcher": "benchmark", "epoch": None})["epoch"]
    labels = {f"example.org/feature-{number}": f"value-{number}" for number in range(LABELS)}
    for title, changing, sent in (("all changed", NODES, NODES), ("ten changed", 10, NODES), ("only ten sent", 10, 10)):
        times_s = []
        for turn in range(9):
            nodes = [
                NodeReport(f"gpu{at}", 8, "H100", 96_000, 2**20, foreign_gpus=turn % 2 * (at < changing), labels=labels)
                for at in range(sent)
            ]
            body = {"launcher": "benchmark", "epoch": epoch, "nodes": nodes, "only_changes": sent < NODES}
            began = time.monotonic()
            launcher.call("PUT", "launcher/inventory", body)
            times_s.append(time.monotonic() - began)
            time.sleep(0.5)
        report(f"Inventory of {NODES:,} nodes with {LABELS} labels each, {title}", times_s[1:])


def measure_starts(lab: Lab, folder: Path) -> None:
    def submit(mark: Path) -> None:
        lab.admin.call("POST", "jobs", {"project": "project", "clusters": ["host"], "command": ["touch", str(mark)]})

    options = "--gpus=8", f"--jobs-as={getpass.getuser()}", f"--workdir={folder}"
    with lab.launcher(lab.add_cluster("host"), "local", *options):
        report("Submission to the process running, idle", start_waits_s(submit, folder, SUBMISSIONS))
        lab.admin.call("POST", "accounts", {"parent": "", "name": "crowd", "is_project": True})
        first = in_django(lab.data, _CROWD).strip()
        try:
            report(f"Submission to the process running, {QUEUED:,} queued", start_waits_s(submit, folder, SUBMISSIONS))
        finally:
            # A job outlives its launcher. On a drained node, no other takes this one's place.
            [node] = [each for each in lab.admin.call("GET", "clusters/host/nodes") if each["health"] == "healthy"]
            lab.admin.call("PUT", f"clusters/host/nodes/{node['name']}/drain", {"reason": "The benchmark is over."})
            lab.admin.call("POST", f"jobs/{first}/cancel")
            time.sleep(2)


if __name__ == "__main__":
    with scratch() as temporary, served(temporary) as installed:
        measure_starts(installed, temporary)
        measure_inventory(installed)
