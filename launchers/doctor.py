"""What `tranche doctor` checks at every kind of site: the server's view of it, and its GPUs' metrics."""

import time
from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version
from typing import Any

from formats.dcgm import HARDWARE_XIDS, GpuActivity
from launchers.findings import Examination, Finding, Severity
from launchers.gpu_watch import Source
from launchers.protocol import MAX_EVENTS
from tranche.connection import ApiError, Connection, Unreachable

LARGEST_SKEW_S = 5
NAMES_SHOWN = 5
TIMEOUT_S = 15
_GET_A_TOKEN = "An operator can make one under the cluster's Nodes, Launcher."


def check_server(found: Examination, kind: str, url: str, token: str) -> None:
    """`found` has the site's nodes and payers. The launcher's lease is left alone."""
    if not token.strip():
        text = f"It was not asked. Set TRANCHE_TOKEN to a launcher's token. {_GET_A_TOKEN}"
        return found.findings.append(Finding("server", Severity.ADVICE, text))
    payers, refusals = list(found.payers), set()
    try:
        server, before_s = Connection(url, token, timeout_s=TIMEOUT_S), time.time()
        said, after_s = server.call("POST", "launcher/examination", {}), time.time()
        for start in range(0, len(payers), MAX_EVENTS):
            batch = {"payers": payers[start : start + MAX_EVENTS]}
            refusals.update(server.call("POST", "launcher/examination", batch)["refusals"])
    except ApiError as error:
        return found.findings.append(_failed_call(error))
    ours, theirs = version("tranche"), said["version"]
    wrong = f"It runs {theirs}, and this is {ours}. Install the same version on both, the server first."
    found.check("server", ours == theirs, f"{url} runs {theirs}.", wrong, Severity.ADVICE)
    found.findings.append(Finding("token", Severity.OK, f"It is for the launcher of {said['name']}."))
    off_s = skew_s(datetime.fromisoformat(said["now"]).timestamp(), before_s, after_s)
    wrong = f"This machine's clock is {off_s:.0f} s off the server's, which shifts charges. Run NTP on both."
    found.check("clock", off_s <= LARGEST_SKEW_S, "This machine's clock agrees with the server's.", wrong)
    found.findings.append(_launcher(said, kind))
    if found.nodes:
        _check_nodes(found, said, is_reported=said["launcher"] == kind and not said["is_stale"])
    found.findings += [Finding("mappings", Severity.PROBLEM, refusal) for refusal in sorted(refusals)]
    if payers and not refusals:
        found.findings.append(Finding("mappings", Severity.OK, "All the GPU work that the site lists can be charged."))


def _failed_call(error: ApiError) -> Finding:
    if error.code == "not_found":
        return Finding("server", Severity.PROBLEM, "It is older than this command. Upgrade it first.")
    if isinstance(error, Unreachable) or not error.code:
        return Finding("server", Severity.PROBLEM, f"{str(error).rstrip('.')}. Check --url, and that the server runs.")
    return Finding("token", Severity.PROBLEM, f"{error} {_GET_A_TOKEN}")


def _launcher(said: dict[str, Any], kind: str) -> Finding:
    name, start = said["name"], f"`tranche launcher {kind}`"
    if not said["heard_at"] or not said["launcher"]:
        return Finding("launcher", Severity.ADVICE, f"None has reported for {name} yet. Start {start}.")
    if said["launcher"] != kind:
        text = f"The last of {name} was of the kind “{said['launcher']}”, and {start} would take over from it."
        return Finding("launcher", Severity.ADVICE, f"{text} See that the token is for the right cluster.")
    silent_s = (datetime.fromisoformat(said["now"]) - datetime.fromisoformat(said["heard_at"])).total_seconds()
    heard = f"It was last heard {max(silent_s, 0):,.0f} s ago"
    if said["is_stale"]:
        return Finding("launcher", Severity.PROBLEM, f"{heard}. Read its log, and start it again.")
    if said["is_observed"]:
        return Finding("launcher", Severity.OK, f"{heard}. It observes {name}, and schedules nothing.")
    if said["halt"]:
        return Finding("launcher", Severity.PROBLEM, f"{heard}. {said['halt']}")
    return Finding("launcher", Severity.OK, f"{heard}. Tranche schedules {name}.")


def _check_nodes(found: Examination, said: dict[str, Any], is_reported: bool) -> None:
    here, there = {node.name: node.gpus for node in found.nodes}, said["gpus_by_node"]
    differing = [
        f"{name} ({here.get(name, 0)} GPUs here, {there.get(name, 0)} there)"
        for name in here.keys() | there.keys()
        if here.get(name, 0) != there.get(name, 0)
    ]
    fix = "See that the launcher reads this site." if is_reported else "The launcher's first report will replace them."
    wrong = f"The server has other nodes: {some(differing)}. {fix}"
    verdict = Severity.PROBLEM if is_reported else Severity.ADVICE
    found.check("inventory", not differing, "The server has the same nodes and GPUs.", wrong, verdict)


def check_metrics(found: Examination, source: Source) -> None:
    sizes = {node.name: node.gpus for node in found.nodes if node.gpus}
    if not sizes:
        return
    readings = source(list(sizes))
    measured = {name: sum(gpu.busy_percent is not None for gpu in readings.get(name, ())) for name in sizes}
    short = [f"{name} ({measured[name]} of {gpus})" for name, gpus in sizes.items() if measured[name] < gpus]
    wrong = (
        f"Not all GPUs are measured, so idle jobs and faults would go unseen: {some(short)}. Check --dcgm, and that "
        "dcgm-exporter runs there, names its node, and serves DCGM_FI_DEV_GPU_UTIL."
    )
    found.check("metrics", not short, f"All {sum(sizes.values())} GPUs are measured.", wrong)
    shown = ((name, _fault_of(gpu)) for name in sizes for gpu in readings.get(name, ()))
    if faults := [f"{name} ({fault})" for name, fault in shown if fault]:
        text = f"These nodes show a GPU's fault, for which a node is drained until it is repaired: {some(faults)}."
        found.findings.append(Finding("metrics", Severity.ADVICE, text))


def _fault_of(gpu: GpuActivity) -> str:
    return gpu.fault or (f"Xid {gpu.last_xid}" if gpu.last_xid in HARDWARE_XIDS else "")


def skew_s(theirs_s: float, asked_s: float, answered_s: float) -> float:
    """How far another machine's clock is from ours, at the least."""
    return max(asked_s - theirs_s, theirs_s - answered_s, 0)


def some(names: Iterable[str]) -> str:
    listed = sorted(set(names))
    return ", ".join(listed[:NAMES_SHOWN]) + (f" and {more} more" if (more := len(listed[NAMES_SHOWN:])) else "")
