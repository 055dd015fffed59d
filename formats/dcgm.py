"""What NVIDIA's dcgm-exporter serves at /metrics: which GPUs there are, and how busy each one is."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from formats.errors import UnreadableFile
from formats.text import printable

SAMPLE = re.compile(r'(\w+)\{((?:\s*+\w++="(?:[^"\\]|\\.)*+"\s*+,?)*+)\}\s+(\S+)(?:\s+-?\d+)?')
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*+)"')
# In order of preference, with the factor that makes each a percentage. GPUs in MIG mode have only the second.
ACTIVITY_METRICS = {"DCGM_FI_DEV_GPU_UTIL": 1, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 100}
MEMORY_ERRORS = "uncorrectable memory errors"
# The first is off in the exporter's default counters, where only REMAPPED_ROWS tells of such errors.
COUNTED_FAULTS = {
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": MEMORY_ERRORS,
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": "a memory row could not be remapped",
}
LAST_XID = "DCGM_FI_DEV_XID_ERRORS"
REMAPPED_ROWS = "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
# Those of NVIDIA's Xid errors that tell of the GPU itself. Others, such as 13, 31 and 43, are a program's fault.
HARDWARE_XIDS = {
    48: "double-bit memory error",
    62: "its micro-controller has halted",
    64: "a memory row could not be remapped",
    74: "NVLink error",
    79: "it has fallen off the bus",
    95: "uncontained memory error",
    119: "its system processor does not answer",
    120: "its system processor has failed",
}
_LARGEST_READING = 2**31 - 17
_LARGEST_COUNTS = {LAST_XID: _LARGEST_READING, REMAPPED_ROWS: _LARGEST_READING, ENERGY: 2**62}
IDLE_BELOW_PERCENT = 1
NODE_LABELS = ("kubernetes_node", "node", "nodename", "node_name")
# Prometheus renames the exporter's labels where they clash with its own. Old exporters write pod_name.
POD_LABELS = (("exported_pod", "exported_namespace"), ("pod_name", "pod_namespace"), ("pod", "namespace"))
EXPORTER_POD = re.compile(r"dcgm-exporter")


@dataclass(frozen=True, slots=True)
class GpuActivity:
    uuid: str
    index: str
    model: str
    host: str
    """Empty where the metrics do not name the node."""
    busy_percent: float | None
    pod: str = ""
    """NAMESPACE/NAME of the pod that holds it, where the exporter says."""
    slurm_job: str = ""
    fault: str = ""
    """Why it needs repair, by a reading that a repair clears."""
    last_xid: int = 0
    """It may be long past."""
    remapped_rows: int | None = None
    """In its whole life, for uncorrectable errors."""
    energy_mj: int | None = None
    """Since the driver was loaded."""

    @property
    def idle(self) -> bool:
        return self.busy_percent is not None and self.busy_percent < IDLE_BELOW_PERCENT


@dataclass(frozen=True, slots=True)
class GpuMetrics:
    gpus: tuple[GpuActivity, ...]
    warnings: tuple[str, ...]

    @property
    def hosts(self) -> list[str]:
        return sorted({gpu.host for gpu in self.gpus if gpu.host})

    @property
    def idle_gpus(self) -> int:
        return sum(gpu.idle for gpu in self.gpus)


def read_gpu_metrics(text: str) -> GpuMetrics:
    labels_of: dict[str, dict[str, str]] = {}
    faults: dict[str, str] = {}
    counts: dict[tuple[str, str], int] = {}
    percents: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:5].upper() != "DCGM_":
            continue
        metric, labels, value = _sample(line.strip(), number)
        if "uuid" not in labels and "gpu" not in labels:
            continue  # a switch, a link or a CPU
        gpu = labels.get("uuid") or f"{labels.get('hostname')}/{labels.get('gpu')}"
        labels_of.setdefault(gpu, labels)
        # DCGM marks a missing reading with a huge number.
        if metric in ACTIVITY_METRICS and math.isfinite(value) and 0 <= value * ACTIVITY_METRICS[metric] <= 100:
            percents[gpu, metric].append(value * ACTIVITY_METRICS[metric])
        elif metric in COUNTED_FAULTS and 0 < value <= _LARGEST_READING:
            faults[gpu] = COUNTED_FAULTS[metric]
        elif metric in _LARGEST_COUNTS and 0 <= value <= _LARGEST_COUNTS[metric]:
            counts[gpu, metric] = int(value)
    if not labels_of:
        raise UnreadableFile("these DCGM metrics name no GPU")

    gpus = tuple(
        GpuActivity(
            uuid=labels.get("uuid", ""),
            index=labels.get("gpu", ""),
            model=labels.get("modelname", ""),
            host=_node(labels),
            # A GPU is as busy as the busiest of its MIG slices.
            busy_percent=next((max(seen) for metric in ACTIVITY_METRICS if (seen := percents[gpu, metric])), None),
            pod=_pod(labels),
            slurm_job=labels.get("hpc_job", ""),
            fault=faults.get(gpu, ""),
            last_xid=counts.get((gpu, LAST_XID), 0),
            remapped_rows=counts.get((gpu, REMAPPED_ROWS)),
            energy_mj=counts.get((gpu, ENERGY)),
        )
        for gpu, labels in labels_of.items()
    )
    warnings = []
    if unplaced := sum(not gpu.host for gpu in gpus):
        warnings.append(f"the node of {unplaced} of the GPUs is unknown: Hostname is absent or the exporter's pod")
    if unmeasured := sum(gpu.busy_percent is None for gpu in gpus):
        warnings.append(f"there is no utilisation for {unmeasured} of the GPUs, which are not counted as idle")
    return GpuMetrics(gpus, tuple(warnings))


def _sample(line: str, number: int) -> tuple[str, dict[str, str], float]:
    """Some collectors change the case of names, so a metric's is given in upper case and its labels' in lower."""
    malformed = UnreadableFile(f"line {number}: the metric is malformed or cut short")
    if not (match := SAMPLE.fullmatch(line)):
        raise malformed
    try:
        labels = {key.lower(): printable(value) for key, value in LABEL.findall(match[2])}
        return match[1].upper(), labels, float(match[3])
    except ValueError:
        raise malformed from None


def _pod(labels: dict[str, str]) -> str:
    pod, namespace = next((keys for keys in POD_LABELS if keys[0] in labels), POD_LABELS[0])
    return f"{labels.get(namespace, '')}/{labels[pod]}" if labels.get(pod) else ""


def _node(labels: dict[str, str]) -> str:
    hostname = labels.get("hostname", "")
    fallback = "" if EXPORTER_POD.search(hostname) else hostname
    return next((labels[key] for key in NODE_LABELS if labels.get(key)), fallback)
