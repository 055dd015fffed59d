"""Hands an inventory file to the reader of its format."""

from formats.errors import UnreadableFile
from formats.kubernetes.node_list import read_node_list
from formats.recognition import USABLE, Format, RecognisedFile, recognise
from formats.slurm.rest import read_nodes, read_sinfo_groups
from formats.slurm.scontrol import read_scontrol
from formats.slurm.sinfo import read_sinfo
from launchers.inventory import Inventory


def read_inventory(data: bytes) -> Inventory:
    return inventory_of(recognise(data))


def inventory_of(source: RecognisedFile) -> Inventory:
    match source.format:
        case Format.SLURM_NODES:
            builder = read_nodes(source.documents)
        case Format.SINFO_GROUPS:
            builder = read_sinfo_groups(source.documents)
        case Format.SINFO_TABLE:
            builder = read_sinfo(source.text)
        case Format.SCONTROL:
            builder = read_scontrol(source.text)
        case Format.KUBERNETES:
            builder = read_node_list(source.documents)
        case Format.DCGM:
            raise UnreadableFile(
                "these are DCGM metrics, not an inventory: they show GPU activity, "
                f"but no node's state, CPUs or memory; use {USABLE}"
            )
        case Format.SACCT:
            raise UnreadableFile(f"this is a list of Slurm jobs (accounting), not an inventory; use {USABLE}")
        case Format.SLURM_ACCOUNTS:
            raise UnreadableFile(f"this is Slurm's tree of accounts (accounting), not an inventory; use {USABLE}")
    return builder.inventory(source.format.value)
