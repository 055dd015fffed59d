"""From `sbatch` to a job's start, under Slurm's own scheduler and under Tranche: python -m benchmarks.slurm

It needs root, slurmctld, slurmd and munge. Behind a deep queue Slurm alone takes half a minute or more for each job,
so SUBMISSIONS=5 saves a long wait.
"""

import os
import re
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

from launchers.client import ApiError, Client, Unreachable

SUBMISSIONS = int(os.environ.get("SUBMISSIONS", 20))
DEPTH = 1000
ROOT = Path(__file__).parents[1]

# The tests' own Slurm and installation, which have no annotations.
sites, rigs, installations = map(
    import_module, ("tests.launchers.slurm.site", "tests.launchers.rig", "tests.installation")
)


def waits_s(submit: Callable[[str], object], folder: Path, count: int = SUBMISSIONS) -> list[float]:
    """`submit` is given a shell command, and each wait lasts until that command runs."""
    waits, chance = [], Random(0)
    for _ in range(count):
        # At no fixed phase of anybody's polling.
        time.sleep(chance.uniform(0.5, 1.5))
        began = time.time()
        mark = folder / f"started-{began}"
        submit(f"touch {mark}")
        installations.eventually(mark.exists, within_s=120)
        waits.append(mark.stat().st_mtime - began)
    return waits


def summary(waits: list[float]) -> str:
    p95 = statistics.quantiles(waits, n=20, method="inclusive")[-1]
    return f"median {statistics.median(waits):.2f} s, p95 {p95:.2f} s"


def sbatch_waits_s(site: Any, *, depth: int, settled: Callable[[], object] = lambda: True) -> list[float]:
    """Jobs for one node, while `depth` others wait for the other node, which is full."""
    if depth:
        full = "--partition=other", "--gres=gpu:4", "--time-min=60"
        site.until(site.sbatch(*full, script="sleep 3600"), "RUNNING")
        for _ in range(depth):
            site.sbatch(*full)
        installations.eventually(settled, within_s=300)
    return waits_s(lambda command: site.sbatch("--gres=gpu:h100:1", "--partition=quick", script=command), site.work)


@contextmanager
def slurm(*, has_plugin: bool, scheduler: str) -> Iterator[Any]:
    with sites.running_site(has_plugin=has_plugin, scheduler=scheduler) as site:
        # So that the jobs which wait do not hold up the small ones by being first in the same line.
        for name, node in (("other", "n1"), ("quick", "n2")):
            site.run("scontrol", "create", f"PartitionName={name}", f"Nodes={node}")
        yield site


def under_slurm(scheduler: str) -> dict[str, list[float]]:
    with slurm(has_plugin=False, scheduler=scheduler) as site:
        return {"idle": sbatch_waits_s(site, depth=0), "deep": sbatch_waits_s(site, depth=DEPTH)}


def under_tranche() -> dict[str, list[float]]:
    with slurm(has_plugin=True, scheduler="batch_sched_delay=0") as site, tempfile.TemporaryDirectory() as folder:
        own = {"TRANCHE_DATA": f"{folder}/data", "DJANGO_SETTINGS_MODULE": "portal.settings", "no_proxy": "*"}
        machine = installations.Installation(Path(folder), os.environ | own)
        try:
            rig = rigs.Rig(machine, ROOT, members=[sites.USER])
            rig.launch("slurm", SLURM_CONF=site.environment["SLURM_CONF"])
            installations.eventually(lambda: "n1" in rig.nodes())
            decided_s = _watch_decisions(machine.url, rig.secrets["launcher"], _epoch(machine))
            idle = sbatch_waits_s(site, depth=0)
            deep = sbatch_waits_s(site, depth=DEPTH, settled=lambda: _newest(rig) > SUBMISSIONS + DEPTH)
            return {"idle": idle, "deep": deep, "decision to release": _release_waits_s(site, decided_s)}
        finally:
            machine.stop()


def _newest(rig: Any) -> int:
    return int(rig.jobs()[-1]["id"])


def _epoch(machine: Any) -> int:
    return int(machine.python("from scheduling.models import Cluster; print(Cluster.objects.get(name='real').epoch)"))


def _watch_decisions(url: str, token: str, epoch: int) -> dict[str, float]:
    """By Slurm's id, when a job's start appears in the feed. The server's own times are whole seconds."""
    decided_s: dict[str, float] = {}

    def follow() -> None:
        client, position = Client(url, token), 0
        with suppress(ApiError, Unreachable):
            while True:
                for each in client.call("GET", "launcher/decisions", epoch=epoch, after=position, wait_s=5)[
                    "decisions"
                ]:
                    decided_s.setdefault(each["job"]["key"].partition("@")[0], time.time())
                    position = each["position"]

    threading.Thread(target=follow, daemon=True).start()
    return decided_s


def _release_waits_s(site: Any, decided_s: dict[str, float]) -> list[float]:
    log = (site.folder / "slurmctld.log").read_text()
    releases = re.findall(r"\[(\S+)\] .*release hold on JobId=(\d+)", log)
    return [datetime.fromisoformat(at).timestamp() - decided_s[job_id] for at, job_id in releases]


def main() -> None:
    if missing := sites.what_is_missing():
        sys.exit(missing)
    measures: dict[str, Callable[[], dict[str, list[float]]]] = {
        "Tranche": under_tranche,
        "Slurm, batch_sched_delay=0": lambda: under_slurm("batch_sched_delay=0"),
        "Slurm": lambda: under_slurm(""),
    }
    for who, measure in measures.items():
        for what, waits in measure().items():
            print(f"{who}, {what}: {summary(waits)}", flush=True)


if __name__ == "__main__":
    main()
