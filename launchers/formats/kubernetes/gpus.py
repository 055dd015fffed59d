"""The whole, physical GPUs behind the resources that a node advertises."""

from collections.abc import Mapping
from dataclasses import dataclass

from formats.text import printable
from launchers.formats.fields import Fields
from launchers.formats.kubernetes.quantities import whole_quantity

NVIDIA = "nvidia.com/gpu"
NVIDIA_SHARED = "nvidia.com/gpu.shared"
NVIDIA_MIG = "nvidia.com/mig-"
OTHER_VENDORS = ("amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi")
REPLICA_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "gpu.nvidia.com/class",
    "accelerator",
)


@dataclass(frozen=True, slots=True)
class GpuCount:
    gpus: int
    warnings: tuple[str, ...]


def gpu_model(labels: Mapping[str, str]) -> str:
    model = next((labels[key] for key in MODEL_LABELS if labels.get(key)), "")
    return model.removesuffix("-SHARED").partition("-MIG-")[0]


def count_gpus(resources: Fields, labels: Mapping[str, str]) -> GpuCount:
    plain, shared = whole_quantity(resources, NVIDIA), whole_quantity(resources, NVIDIA_SHARED)
    slices = {printable(name): whole_quantity(resources, name) for name in resources if name.startswith(NVIDIA_MIG)}
    replicas = max(1, *(whole_quantity(labels, key) for key in REPLICA_LABELS))
    warnings = []

    if profile := _profile_sold_as_gpu(labels):
        slices[profile], plain, shared = plain + shared, 0, 0
    elif replicas > 1 and plain + shared and (shared or plain) % replicas == 0:
        # Replicas have a resource name of their own only if the device plugin is told to rename them.
        plain = plain + shared // replicas if shared else plain // replicas
        warnings.append(f"each shared GPU is advertised {replicas} times (time-slicing or MPS) and counted once")
    elif shared:
        warnings.append(f"{shared} x {NVIDIA_SHARED} are not counted: no label says how many share one GPU")

    if named := ", ".join(f"{count} x {name}" for name, count in slices.items() if count):
        warnings.append(f"MIG slices are not counted as GPUs ({named})")
    gpus = plain + sum(whole_quantity(resources, name) for name in OTHER_VENDORS)
    if not gpus and not warnings and (gpu_model(labels) or labels.get("nvidia.com/gpu.present") == "true"):
        warnings.append("labels speak of GPUs, but none is advertised; is the device plugin running?")
    return GpuCount(gpus, tuple(warnings))


def _profile_sold_as_gpu(labels: Mapping[str, str]) -> str:
    """Under NVIDIA's `single` MIG strategy, and on GKE, slices go by the name of whole GPUs."""
    product = labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED")
    return product.partition("-MIG-")[2] or labels.get("cloud.google.com/gke-gpu-partition-size", "")
