"""The whole, physical GPUs behind the resources that a node advertises."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from formats.fields import Fields
from formats.gpu_parts import AMD_PARTITION, amd_partitions, mig_part
from formats.kubernetes import hami
from formats.kubernetes.quantities import whole_quantity
from formats.text import printable

NVIDIA = "nvidia.com/gpu"
NVIDIA_SHARED = "nvidia.com/gpu.shared"
NVIDIA_MIG = "nvidia.com/mig-"
AMD = "amd.com/gpu"
AMD_UNPARTITIONED = tuple(f"amd.com/spx_nps{domains}" for domains in (1, 2, 4, 8))
INTEL = ("gpu.intel.com/i915", "gpu.intel.com/xe")
OTHER_VENDORS = (AMD, *AMD_UNPARTITIONED, *INTEL, "habana.ai/gaudi")
LOOKS_LIKE_GPUS = re.compile(r"[^/]+/(?:[\w.-]*-)?v?gpu(?:-(?:number|count|mem|core)s?)?")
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


@dataclass(slots=True)
class AdvertisedGpus:
    """How a node's resources make up GPUs."""

    copies: dict[str, int] = field(default_factory=dict)
    """For each resource that stands for whole GPUs, how many times it advertises each."""
    parts: dict[str, float] = field(default_factory=dict)
    """For each that stands for parts or shares, what part of a GPU one of it is."""
    warnings: list[str] = field(default_factory=list)

    def gpus(self, resources: Fields) -> int:
        return sum(whole_quantity(resources, name) // copies for name, copies in self.copies.items())

    def share(self, name: str, copies: int, how: str) -> None:
        self.copies[name] = copies
        if copies > 1:
            self.parts[name] = 1 / copies
            self.warnings.append(f"each shared GPU is advertised {copies} times ({how}), and its shares count as one")


def gpu_model(labels: Mapping[str, str]) -> str:
    model = next((labels[key] for key in MODEL_LABELS if labels.get(key)), "")
    return model.removesuffix("-SHARED").partition("-MIG-")[0]


def advertised_gpus(capacity: Fields, labels: Mapping[str, str], annotations: Fields) -> AdvertisedGpus:
    offer = AdvertisedGpus(dict.fromkeys((NVIDIA, *OTHER_VENDORS), 1))
    _add_nvidia(offer, capacity, labels, annotations)
    _add_amd(offer, capacity, labels)
    cards = len(labels["gpu.intel.com/gpu-numbers"].split(".")) if "gpu.intel.com/gpu-numbers" in labels else 0
    for name in INTEL:
        offer.share(name, _copies(whole_quantity(capacity, name), cards), "Intel's device plugin")
    known = {*offer.copies, *offer.parts}
    others = [name for name in capacity if name not in known and LOOKS_LIKE_GPUS.fullmatch(name)]
    if not offer.gpus(capacity) and (unknown := _listed(capacity, others)):
        offer.warnings.append(f"resources that Tranche does not know are not counted as GPUs ({unknown})")
    speaks_of_gpus = gpu_model(labels) or labels.get("nvidia.com/gpu.present") == "true"
    if speaks_of_gpus and not offer.gpus(capacity) and not offer.warnings:
        offer.warnings.append("labels speak of GPUs, but none is advertised; is the device plugin running?")
    return offer


def _add_nvidia(offer: AdvertisedGpus, capacity: Fields, labels: Mapping[str, str], annotations: Fields) -> None:
    plain, shared = whole_quantity(capacity, NVIDIA), whole_quantity(capacity, NVIDIA_SHARED)
    replicas, model = max(1, *(whole_quantity(labels, key) for key in REPLICA_LABELS)), gpu_model(labels)
    names = [name for name in capacity if name.startswith(NVIDIA_MIG)]
    for name in names:
        copies = whole_quantity(labels, f"{name.removesuffix('.shared')}.replicas") or 1
        offer.parts[printable(name)] = (mig_part(name, model) or 1) / copies
    slices = _listed(capacity, names)

    if profile := _profile_sold_as_gpu(labels):
        del offer.copies[NVIDIA]
        offer.parts |= dict.fromkeys((NVIDIA, NVIDIA_SHARED), (mig_part(profile, model) or 1) / replicas)
        slices = ", ".join(filter(None, [slices, f"{plain + shared} x {profile}" * bool(plain + shared)]))
    elif replicas > 1 and plain + shared and (shared or plain) % replicas == 0:
        # Replicas have a resource name of their own only if the device plugin is told to rename them.
        offer.share(NVIDIA_SHARED if shared else NVIDIA, replicas, "time-slicing or MPS")
    elif shared:
        offer.warnings.append(f"{shared} x {NVIDIA_SHARED} are not counted: no label says how many share one GPU")
    elif cards_mib := hami.cards_mib(annotations):
        offer.share(NVIDIA, _copies(plain, len(cards_mib)), "HAMi")
        if all(cards_mib):
            offer.parts[hami.MEMORY] = len(cards_mib) / sum(cards_mib)
    elif (cards := whole_quantity(labels, "nvidia.com/gpu.count")) and plain % cards == 0:
        offer.share(NVIDIA, _copies(plain, cards), "by the label nvidia.com/gpu.count")
    if slices:
        offer.warnings.append(f"MIG slices are not counted as GPUs ({slices})")


def _add_amd(offer: AdvertisedGpus, capacity: Fields, labels: Mapping[str, str]) -> None:
    """Under AMD's `mixed` strategy a resource is named after its mode. Under `single`, a label gives the mode."""
    modes = {name: mode for name in capacity if AMD_PARTITION.fullmatch(mode := name.removeprefix("amd.com/"))}
    modes[AMD] = labels.get("amd.com/compute-memory-partition", "")
    cut = {name: count for name, mode in modes.items() if (count := amd_partitions(mode, gpu_model(labels))) > 1}
    for name, count in cut.items():
        offer.copies.pop(name, None)
        offer.parts[name] = 1 / count
    if partitions := _listed(capacity, list(cut)):
        mode = f" in mode {modes[AMD]}" * (AMD in cut)
        offer.warnings.append(f"partitions are shares of a card, and are not counted as GPUs ({partitions}{mode})")


def _copies(advertised: int, cards: int) -> int:
    return max(1, -(-advertised // cards)) if cards else 1


def _listed(resources: Fields, names: list[str]) -> str:
    return ", ".join(f"{count} x {printable(name)}" for name in names if (count := whole_quantity(resources, name)))


def _profile_sold_as_gpu(labels: Mapping[str, str]) -> str:
    """Under NVIDIA's `single` MIG strategy, and on GKE, slices go by the name of whole GPUs."""
    product = labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED")
    return product.partition("-MIG-")[2] or labels.get("cloud.google.com/gke-gpu-partition-size", "")
